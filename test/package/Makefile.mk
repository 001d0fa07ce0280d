PACKAGE_TESTS = test/package/install.sh test/package/layers.sh test/package/manuals.sh \
	test/package/quickstart.sh
TESTS += $(PACKAGE_TESTS)
EXTRA_DIST += $(PACKAGE_TESTS)
