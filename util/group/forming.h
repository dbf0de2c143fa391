// The ways in which ranks learn each other's names, and so become a group.
#pragma once

#include "member.h"

namespace weft::runtime {

void check_rank_and_size(int rank, int size);

std::unique_ptr<Member> form_through(const Allgather& allgather, int rank, int size,
                                     const GroupOptions& options);
std::unique_ptr<Member> form_alone(const GroupOptions& options);
std::unique_ptr<Member> form_part(Member& whole, int colour, int key, const GroupOptions& options);

std::unique_ptr<Member> form_as_launched(const GroupOptions& options);
std::unique_ptr<Member> form_through_pmix(const GroupOptions& options);
std::unique_ptr<Member> form_at_tracker(const HostAndPort& place, int rank, int size,
                                        const GroupOptions& options);
std::unique_ptr<Member> form_from_survivors(Member& old);

// From "host:port" or "[address]:port", as people type it.
HostAndPort parse_tracker(std::string_view text);

} // namespace weft::runtime
