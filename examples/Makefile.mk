if HAVE_MPI
noinst_PROGRAMS += examples/collectives examples/hang examples/training
examples_collectives_LDADD = libshardcoll-mpi.la libshardcoll.la $(MPI_LIBS)
examples_hang_LDADD = libshardcoll-mpi.la libshardcoll.la $(MPI_LIBS)
examples_training_LDADD = $(examples_collectives_LDADD)
endif
