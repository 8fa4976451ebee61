src_agent_libagent_la_SOURCES += \
	src/agent/session.c src/agent/session.h \
	src/agent/shelf.c
