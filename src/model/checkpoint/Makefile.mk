libcore_la_SOURCES += \
	src/model/checkpoint/archive.c src/model/checkpoint/archive.h \
	src/model/checkpoint/call.c src/model/checkpoint/call.h \
	src/model/checkpoint/draft.c src/model/checkpoint/draft.h \
	src/model/checkpoint/file.c src/model/checkpoint/file.h \
	src/model/checkpoint/header.h \
	src/model/checkpoint/header_compose.c \
	src/model/checkpoint/header_parse.c \
	src/model/checkpoint/load.c \
	src/model/checkpoint/match.c src/model/checkpoint/match.h \
	src/model/checkpoint/members.c src/model/checkpoint/members.h \
	src/model/checkpoint/read.c \
	src/model/checkpoint/save.c \
	src/model/checkpoint/tensors.c src/model/checkpoint/tensors.h \
	src/model/checkpoint/weight_map.c src/model/checkpoint/weight_map.h
