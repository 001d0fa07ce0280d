check_PROGRAMS += test/base/settings test/base/text
TESTS += test/base/settings test/base/text
test_base_settings_LDADD = $(UNIT_LIBS)
test_base_text_LDADD = $(UNIT_LIBS)
