# The verbs link, on soft-RoCE in a QEMU guest or on this host's adapters.
rdma_tests = test/verbs/in_guest.sh test/release/without_verbs.sh
if !SANITIZED
script_tests += $(rdma_tests)
endif
EXTRA_DIST += $(rdma_tests) test/verbs/guest.sh test/verbs/guest_init.sh test/verbs/guest_kernel.sh \
	test/verbs/lib.sh test/verbs/mpi.sh test/verbs/pingpong.sh test/verbs/slice.txt test/verbs/suite.sh \
	test/verbs/survey.sh

# make check-verbs [FI_WEFT_IFACE=ib0] [WEFT_TEST_FULL=1]: the guest's tests, on real adapters.
.PHONY: check-verbs
check-verbs: all $(api_tests) test/faults_test test/verbs_test
	@interfaces=$$FI_WEFT_IFACE; $(AM_TESTS_ENVIRONMENT) \
		FI_WEFT_IFACE=$$interfaces $(srcdir)/test/verbs/suite.sh

# make bench-guest [BENCH=OPTIONS]: weft beside libfabric's verbs, both on rxe0. The latter's
# default completion queue is too long for soft-RoCE.
BENCH = --tests latency,rate,bandwidth,put,get,fetch-add --sizes 8,4k,64k,1M
.PHONY: bench-guest
bench-guest: all
	@FI_PROVIDER_PATH='$(plugin_folder)' FI_WEFT_IFACE=net0 $(srcdir)/test/verbs/guest.sh \
		util/weft_bench --source 10.77.0.1 --window 16 --rounds 9 --turn 50ms $(BENCH) \
		'verbs;ofi_rxm,FI_UNIVERSE_SIZE=16' weft,FI_WEFT_LINKS=verbs
