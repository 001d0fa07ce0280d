dist_man1_MANS = \
	man/shardcoll.1 \
	man/shardcoll-bench.1 \
	man/shardcoll-explain.1 \
	man/shardcoll-info.1 \
	man/shardcoll-plan.1 \
	man/shardcoll-run.1 \
	man/shardcoll-status.1 \
	man/shardcoll-topo.1
dist_man5_MANS = man/shardcoll-checkpoint.5 man/shardcoll-config.5 man/shardcoll-records.5
dist_man7_MANS = man/shardcoll.7 man/shardcoll-cuda.7 man/shardcoll-diagnostics.7 \
	man/shardcoll-model.7 man/shardcoll-nccl.7 man/shardcoll-network.7 man/shardcoll-preload.7
dist_man3_MANS = \
	man/shc_all_gather.3 \
	man/shc_all_reduce.3 \
	man/shc_all_to_all.3 \
	man/shc_barrier.3 \
	man/shc_broadcast.3 \
	man/shc_comm_abort.3 \
	man/shc_comm_create.3 \
	man/shc_comm_destroy.3 \
	man/shc_comm_rank.3 \
	man/shc_comm_split.3 \
	man/shc_dtype_size.3 \
	man/shc_gather.3 \
	man/shc_last_error.3 \
	man/shc_mem_alloc.3 \
	man/shc_model_acquire.3 \
	man/shc_model_begin_update.3 \
	man/shc_model_config_read.3 \
	man/shc_model_create.3 \
	man/shc_model_describe.3 \
	man/shc_model_gather_slices.3 \
	man/shc_model_gradient.3 \
	man/shc_model_save.3 \
	man/shc_reduce.3 \
	man/shc_reduce_scatter.3 \
	man/shc_send.3 \
	man/shc_set_phase.3 \
	man/shc_version.3 \
	man/shc_wait.3

nodist_man7_MANS = man/shardcoll-settings.7
EXTRA_DIST += man/shardcoll-settings.7.in
CLEANFILES += man/shardcoll-settings.7

man/shardcoll-settings.7: man/shardcoll-settings.7.in tools/settings_mdoc$(EXEEXT)
	$(AM_V_GEN)$(MKDIR_P) man && tools/settings_mdoc >$@.list && \
	sed -e '/^\.\\" The build puts/{r $@.list' -e 'd;}' $(srcdir)/$@.in >$@ && rm $@.list

# Related functions share a page. This prints "PAGE LINK" for each name after a page's first.
LIST_MAN_LINKS = (cd $(srcdir) && $(AWK) '$$1 == ".Sh" { section = $$2; page = "" } \
	section == "NAME" && $$1 == ".Nm" { if (page) print page, $$2 ".3"; else page = $$2 ".3" }' \
	$(dist_man3_MANS))

install-data-hook:
	$(LIST_MAN_LINKS) | while read -r page link; do \
		ln -sf "$$page" "$(DESTDIR)$(man3dir)/$$link" || exit; \
	done

uninstall-hook:
	$(LIST_MAN_LINKS) | while read -r page link; do \
		rm -f "$(DESTDIR)$(man3dir)/$$link" || exit; \
	done
