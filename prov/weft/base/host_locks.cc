// Locks that the processes of a host share.
