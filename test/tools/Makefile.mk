EXTRA_DIST += test/support/tap.sh

TESTS += test/tools/command.sh
EXTRA_DIST += test/tools/command.sh
