// Made-up peers that fill an address vector. Nothing is ever sent to them.
#pragma once

#include "domain.h"

#include <netinet/in.h>

#include <vector>

namespace weft::bench {

class Crowd {
public:
    // Takes all the memory that inserting them needs on the caller's side.
    explicit Crowd(std::size_t peers);

    // By fi_av_insert, or for Capability::ranges by fi_av_insertsym. Returns false if the provider
    // lacks the call.
    [[nodiscard]] bool insert(fid_av& av, Capability capability);

    // Looks up a sample of those inserted.
    void verify(fid_av& av) const;

private:
    [[nodiscard]] int insert_range(fid_av& av, std::size_t first, std::size_t hosts,
                                   std::size_t ports);

    std::vector<sockaddr_in> addresses_;
    std::vector<fi_addr_t> handles_;
};

// Times the turn's crowd into a new address vector, which has an enabled endpoint.
Timing time_insertion(Info info, const Setup& setup, const Turn& turn);

} // namespace weft::bench
