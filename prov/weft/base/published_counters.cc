#include "base/published_counters.h"

#include "base/log.h"
#include "base/text.h"

namespace weft {

PublishedCounters::PublishedCounters(std::uint64_t endpoint_id, std::uint32_t context)
    : file_(make_sealed_file(counters_file_name, sizeof(CountersPage))),
      memory_(file_, sizeof(CountersPage))
{
    new (memory_.as<CountersPage>()) CountersPage{.endpoint_id = endpoint_id, .context = context};
}

void PublishedCounters::log() const
{
    const CountersPage& page = *memory_.as<CountersPage>();
    for (std::size_t link = 0; link < link_names.size(); ++link) {
        const auto& values = page.links[link].values;
        if (values == LinkCounters{}.values)
            continue;
        std::string line = concat("endpoint ", hex(page.endpoint_id),
                                  page.context ? concat(" context ", page.context) : "", " link ",
                                  link_names[link], ":");
        for (std::size_t counter = 0; counter < counter_names.size(); ++counter)
            line += concat(" ", counter_names[counter], "=", values[counter]);
        log::info(line);
    }
}

} // namespace weft
