// The ways in which ranks learn each other's names, and so become a group.
#pragma once

#include "communicator.h"
#include "errors.h"

namespace weft::runtime {

void check_rank_and_size(int rank, int size);

// A tracker, or the leader of the survivors, replies with all names or with an error.
inline std::size_t longest_reply(int size)
{
    return static_cast<std::size_t>(size) * sizeof(Name) + 2 * longest_error_text;
}

std::unique_ptr<Communicator> bootstrap_through(const Allgather& allgather, int rank, int size,
                                                const GroupOptions& options);
std::unique_ptr<Communicator> bootstrap_alone(const GroupOptions& options);
std::unique_ptr<Communicator> bootstrap_split(Communicator& whole, int colour, int key,
                                              const GroupOptions& options);

std::unique_ptr<Communicator> bootstrap_from_environment(const GroupOptions& options);
std::unique_ptr<Communicator> bootstrap_through_pmix(const GroupOptions& options);
std::unique_ptr<Communicator> bootstrap_through_tracker(const HostAndPort& place, int rank,
                                                        int size, const GroupOptions& options);
std::unique_ptr<Communicator> shrink(Communicator& old);

// Takes "host:port" or "[address]:port", as people type it.
HostAndPort parse_tracker(std::string_view text);

// Reads an environment variable. Throws if it is neither yes nor no.
bool is_switched_on(const char* name);

} // namespace weft::runtime
