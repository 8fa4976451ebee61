EXTRA_DIST += contrib

# For .ci/lint: clang-tidy on one FILE, with the headers that any part of the tree uses.
.PHONY: tidy
tidy:
	clang-tidy --quiet $(FILE) -- -std=gnu11 $(DEFS) -I. $(AM_CPPFLAGS) $(CPPFLAGS) \
		$(MPI_CFLAGS) $(PMIX_CFLAGS) $(OPENBLAS_CFLAGS) $(CUDA_CPPFLAGS)
