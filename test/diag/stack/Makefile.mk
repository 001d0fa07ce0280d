STACK_TESTS = test/diag/stack/symbols test/diag/stack/symbols_no_pie test/diag/stack/stacks \
	test/diag/stack/harmless
check_PROGRAMS += $(STACK_TESTS)
TESTS += $(STACK_TESTS)

# The code that the tests look at is built in each of these ways, whatever CFLAGS says.
STACK_SUBJECTS = test/diag/stack/subject-O0.so test/diag/stack/subject-O2.so \
	test/diag/stack/subject-frames.so test/diag/stack/subject-symbols.so \
	test/diag/stack/subject-stripped.so
CLEANFILES += $(STACK_SUBJECTS)
EXTRA_DIST += test/diag/stack/subject.c

$(STACK_SUBJECTS): test/diag/stack/subject.c test/diag/stack/subject.h
	$(AM_V_CCLD)$(MKDIR_P) test/diag/stack && case $@ in \
		*-O0.so) way='-g -O0' ;; \
		*-O2.so) way='-g -O2 -fomit-frame-pointer' ;; \
		*-frames.so) way='-g -O2 -fno-omit-frame-pointer -fstack-clash-protection' ;; \
		*-symbols.so) way='-O0' ;; \
		*-stripped.so) way='-O0 -s' ;; \
	esac && $(CC) -D_GNU_SOURCE -I$(srcdir)/test $(AM_CFLAGS) $$way -shared -fPIC \
		-Wl,--build-id -o $@ $(srcdir)/test/diag/stack/subject.c

check_LTLIBRARIES += test/diag/stack/libscene.la
test_diag_stack_libscene_la_SOURCES = test/diag/stack/scene.c test/diag/stack/scene.h \
	test/diag/stack/subject.h
test_diag_stack_libscene_la_LIBADD = -ldl
EXTRA_test_diag_stack_libscene_la_DEPENDENCIES = $(STACK_SUBJECTS)
STACK_LIBS = test/diag/stack/libscene.la $(UNIT_LIBS)

test_diag_stack_symbols_CFLAGS = $(AM_CFLAGS) -g -fPIE
test_diag_stack_symbols_LDFLAGS = -pie
test_diag_stack_symbols_LDADD = $(STACK_LIBS)
test_diag_stack_symbols_no_pie_SOURCES = test/diag/stack/symbols.c
test_diag_stack_symbols_no_pie_CFLAGS = $(AM_CFLAGS) -g -DIS_NO_PIE
test_diag_stack_symbols_no_pie_LDFLAGS = -no-pie
test_diag_stack_symbols_no_pie_LDADD = $(STACK_LIBS)
test_diag_stack_stacks_CFLAGS = $(AM_CFLAGS) -g
test_diag_stack_stacks_LDFLAGS = -no-pie
test_diag_stack_stacks_LDADD = $(STACK_LIBS)
test_diag_stack_harmless_LDADD = $(STACK_LIBS)
