// The ways in which ranks learn each other's names, and so become a group.
#pragma once

#include "blame.h"
#include "member.h"

namespace weft::runtime {

void check_rank_and_size(int rank, int size);

// Of a tracker or a leader of survivors, which gives all names or a refusal.
inline std::size_t longest_reply(int size)
{
    return static_cast<std::size_t>(size) * sizeof(Name) + 2 * longest_refusal_text;
}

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

// Of an environment variable. Throws if that is neither yes nor no.
bool is_switched_on(const char* name);

} // namespace weft::runtime
