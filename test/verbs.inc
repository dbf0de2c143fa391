# What is particular to the verbs link. Most of it needs an adapter: see test/rdma/guest.sh.
