src_agent_libagent_la_SOURCES += \
	src/agent/origin.c \
	src/agent/reports.c src/agent/reports.h \
	src/agent/session.c src/agent/session.h \
	src/agent/shelf.c src/agent/shelf.h \
	src/agent/shelf_write.c

src_store_libstore_la_SOURCES += src/store/parts.c src/store/parts.h

src_format_libformat_la_SOURCES += \
	src/format/checksum.c src/format/checksum.h src/format/checksum_avx2.c \
	src/format/part.c src/format/part.h \
	src/format/text.c src/format/text.h
