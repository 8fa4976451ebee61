# Everything under src/python is on workers' PYTHONPATH, as libexec/dettrain/python.
EXTRA_DIST += src/python
CLEANFILES += libexec/dettrain/python

all-local: libexec/dettrain/python

libexec/dettrain/python:
	$(AM_V_GEN)$(MKDIR_P) libexec/dettrain && ln -sfn '$(abs_top_srcdir)/src/python' $@

install-data-local:
	cd $(top_srcdir)/src/python && find . -name '*.py' -o -name py.typed | while read -r file; do \
		target='$(DESTDIR)$(pkglibexecdir)/python'/$$file; \
		$(MKDIR_P) "$${target%/*}" && $(INSTALL_DATA) "$$file" "$$target" || exit; \
	done

uninstall-local:
	rm -rf '$(DESTDIR)$(pkglibexecdir)/python'
