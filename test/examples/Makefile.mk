check_PROGRAMS += test/examples/reference
test_examples_reference_LDADD = -lm

TESTS += test/examples/train.sh
EXTRA_DIST += test/examples/train.sh
