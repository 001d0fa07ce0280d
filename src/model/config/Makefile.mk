libcore_la_SOURCES += \
	src/model/config/config.c \
	src/model/config/keys.c src/model/config/keys.h \
	src/model/config/reading.c src/model/config/reading.h \
	src/model/config/syntax.c src/model/config/syntax.h
