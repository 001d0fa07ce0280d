PACKAGE_TESTS = test/package/abi.sh test/package/install.sh test/package/layers.sh \
	test/package/manuals.sh test/package/quickstart.sh test/package/tarball.sh
TESTS += $(PACKAGE_TESTS)
EXTRA_DIST += $(PACKAGE_TESTS) test/package/contents.sh test/package/program.c \
	test/package/sources.sh test/package/abi/constants.txt test/package/abi/interface.py \
	test/package/abi/libshardcoll.abi test/package/abi/libshardcoll-mpi.abi

abi-baseline: $(lib_LTLIBRARIES)
	$(AM_TESTS_ENVIRONMENT) $(srcdir)/test/package/abi.sh --renew

installcheck-local:
	$(CC) -o installed-program $(srcdir)/test/package/program.c -Wl,-rpath,$(libdir) \
		$$(PKG_CONFIG_PATH='$(pkgconfigdir)' $(PKG_CONFIG) --cflags --libs shardcoll)
	./installed-program
	$(bindir)/shardcoll --version
CLEANFILES += installed-program
