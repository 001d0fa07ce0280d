libcore_la_SOURCES += \
	src/model/choices.c src/model/choices.h \
	src/model/commit.c \
	src/model/compare.c \
	src/model/declaration.c src/model/declaration.h \
	src/model/describe.c \
	src/model/forecast.c src/model/forecast.h \
	src/model/gather.c \
	src/model/gradients.c \
	src/model/host_copy.c src/model/host_copy.h \
	src/model/layout.c src/model/layout.h \
	src/model/measure.c \
	src/model/memory.c \
	src/model/model.c src/model/model.h \
	src/model/names.c src/model/names.h \
	src/model/order.c src/model/order.h \
	src/model/passes.c \
	src/model/persistence.c src/model/persistence.h \
	src/model/reducer.c src/model/reducer.h \
	src/model/residents.c src/model/residents.h \
	src/model/scaling.c src/model/scaling.h \
	src/model/slices.c \
	src/model/spans.c \
	src/model/team.c src/model/team.h \
	src/model/turns.c src/model/turns.h \
	src/model/update.c
