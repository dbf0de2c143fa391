# The verbs link, on soft-RoCE in a QEMU guest or on this host's adapters.
EXTRA_DIST += test/rdma/guest.sh test/rdma/guest_init.sh test/rdma/guest_kernel.sh
