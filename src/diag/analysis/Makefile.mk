libcore_la_SOURCES += \
	src/diag/analysis/advice.c src/diag/analysis/advice.h \
	src/diag/analysis/analysis.c src/diag/analysis/analysis.h \
	src/diag/analysis/deadlock.c \
	src/diag/analysis/death.c \
	src/diag/analysis/details.c \
	src/diag/analysis/dot.c \
	src/diag/analysis/graph.c src/diag/analysis/graph.h \
	src/diag/analysis/index.c src/diag/analysis/index.h \
	src/diag/analysis/inquiry.h \
	src/diag/analysis/json.c \
	src/diag/analysis/mismatch.c \
	src/diag/analysis/network.c \
	src/diag/analysis/page.c src/diag/analysis/page.h \
	src/diag/analysis/parties.c \
	src/diag/analysis/partners.c \
	src/diag/analysis/ranks.c src/diag/analysis/ranks.h \
	src/diag/analysis/report.h \
	src/diag/analysis/straggler.c \
	src/diag/analysis/summary.c \
	src/diag/analysis/threads.c src/diag/analysis/threads.h \
	src/diag/analysis/words.c src/diag/analysis/words.h
