libcore_la_SOURCES += \
	src/model/commit.c \
	src/model/declaration.c src/model/declaration.h \
	src/model/gather.c \
	src/model/gradients.c \
	src/model/layout.c src/model/layout.h \
	src/model/model.c src/model/model.h \
	src/model/names.c src/model/names.h \
	src/model/persistence.c src/model/persistence.h \
	src/model/turns.c src/model/turns.h \
	src/model/update.c
