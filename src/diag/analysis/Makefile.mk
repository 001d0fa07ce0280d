libcore_la_SOURCES += src/diag/analysis/analysis.h src/diag/analysis/report.h
