if HAVE_MPI
noinst_PROGRAMS += examples/collectives examples/hang examples/train
examples_collectives_LDADD = libshardcoll-mpi.la libshardcoll.la $(MPI_LIBS)
examples_hang_LDADD = libshardcoll-mpi.la libshardcoll.la $(MPI_LIBS)
examples_train_LDADD = $(examples_collectives_LDADD) -lm
endif
