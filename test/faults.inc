# Jobs under faults: deaths, resets, partitions, strangers and limits.
