libcore_la_SOURCES += \
	src/engine/call.c src/engine/call.h \
	src/engine/collectives.c \
	src/engine/comm.c src/engine/comm.h \
	src/engine/connect.c src/engine/connect.h \
	src/engine/counts.c src/engine/counts.h \
	src/engine/dispute.c src/engine/dispute.h \
	src/engine/engine.c src/engine/engine.h \
	src/engine/exchange.c src/engine/exchange.h \
	src/engine/express.c src/engine/express.h \
	src/engine/fault.c src/engine/fault.h \
	src/engine/footprint.c src/engine/footprint.h \
	src/engine/gate.c src/engine/gate.h \
	src/engine/gpu.c src/engine/gpu.h \
	src/engine/gpu_steps.c src/engine/gpu_steps.h \
	src/engine/greeting.c src/engine/greeting.h \
	src/engine/heap.c src/engine/heap.h \
	src/engine/introduction.c src/engine/introduction.h \
	src/engine/lane.c src/engine/lane.h \
	src/engine/lobby.c src/engine/lobby.h \
	src/engine/message/account.c \
	src/engine/message/conclusion.c \
	src/engine/message/matching.c \
	src/engine/message/message.h \
	src/engine/message/office.c \
	src/engine/message/parts.h \
	src/engine/message/slips.c \
	src/engine/message/tracks.c \
	src/engine/neighbours.c src/engine/neighbours.h \
	src/engine/open.c src/engine/open.h \
	src/engine/opener.c src/engine/opener.h \
	src/engine/panes.c src/engine/panes.h \
	src/engine/program.c src/engine/program.h \
	src/engine/progress.c src/engine/progress.h \
	src/engine/queue.c src/engine/queue.h \
	src/engine/read.c src/engine/read.h \
	src/engine/relay.c src/engine/relay.h \
	src/engine/request.c src/engine/request.h \
	src/engine/shares.c \
	src/engine/slice.c src/engine/slice.h \
	src/engine/split.c \
	src/engine/timer.c src/engine/timer.h \
	src/engine/watch.c src/engine/watch.h \
	src/engine/window.c src/engine/window.h
