// Typed communication between the processes of a job, on weft. weft_group(3) describes it.
//
//     weft::Group group = weft::Group::join();
//     std::vector<double> sums = ...;
//     group.allreduce(sums);
#pragma once

#include <weft/group/group.h>
#include <weft/group/tensors.h>
