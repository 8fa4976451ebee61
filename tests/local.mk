if HAVE_CHECK
check_LTLIBRARIES = tests/unit/libmain.la
tests_unit_libmain_la_SOURCES = tests/unit/main.c tests/unit/suite.h
check_PROGRAMS += $(UNIT_TESTS)
TESTS += $(UNIT_TESTS)
endif

EXTRA_DIST += pyproject.toml tests/e2e tests/install-frameworks tests/requirements.txt \
	tests/requirements-slow.txt

dist-hook:
	find $(distdir) -name __pycache__ -prune -exec rm -rf {} +

# For example: make check-e2e PYTEST_FLAGS='-k rendezvous -x'
run_pytest = $(if $(PYTEST),DETTRAIN_BUILD_DIR='$(abs_top_builddir)' \
	$(PYTEST) $(top_srcdir)/tests/e2e $(PYTEST_FLAGS), \
	@echo 'pytest is missing: leaving out the end-to-end tests')

.PHONY: check-e2e check-slow
check-e2e: all
	$(run_pytest)

check-slow: all
	$(if $(PYTEST),,$(error check-slow needs pytest; run contrib/bootstrap check-slow))
	$(top_srcdir)/tests/install-frameworks $(dir $(PYTEST))python3 frameworks
	PATH="$$PATH:$$PWD/frameworks/seaweedfs/bin" $(run_pytest) -m slow

distclean-local:
	rm -rf frameworks

# After the unit tests, so that the two do not compete for cores.
check-local: check-TESTS
	$(run_pytest)

# The tarball has to be complete and to build; the other tests have run on the tree itself.
AM_DISTCHECK_CONFIGURE_FLAGS = CFLAGS=-O0 PYTEST='$(PYTEST)' PYTEST_FLAGS='-m smoke'
