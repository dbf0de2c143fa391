#pragma once

#include <weft/page.h>

#include <memory>

#include "base/os/mapping.h"

namespace weft {

// The memory of one counters page, zeros at first. The pages of a process share a few memfds, so
// that an endpoint needs no descriptor for its own. <weft/page.h> has the rules for readers.
class CountersPage {
public:
    // If ulimit -f allows no file, the page is private and a warning is logged.
    CountersPage();
    ~CountersPage();

    page::Page& get() const { return *mapping_.as<page::Page>(); }

private:
    struct File;

    std::shared_ptr<File> file_; // null for a private page
    std::size_t offset_ = 0;
    // Not of the whole file, which would count against ulimit -v and be filled by mlockall().
    Mapping mapping_;
};

} // namespace weft
