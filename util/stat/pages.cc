#include "pages.h"

#include "cli/text.h"
#include "processes.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <thread>
#include <utility>

namespace weft::stat {
namespace {

using namespace std::chrono_literals;
namespace files = std::filesystem;

// An endpoint's thread checks for a request about every 128 ms.
constexpr auto queues_timeout = 1500ms;

// Between two listings: long enough for a rank that shares its core to have had a turn.
constexpr auto watching_time = 100ms;

std::optional<long> rank_in(const page::Label& label)
{
    return label.rank >= 0 ? std::optional<long>{label.rank} : std::nullopt;
}

PeerName name_of(const page::Peer& peer)
{
    return {peer.address == page::no_address ? std::nullopt : std::optional{peer.address},
            std::string(peer.name.view()), rank_in(peer.label),
            std::string(peer.label.host.view())};
}

Queues queues_in(const page::Queues& listing)
{
    Queues queues{.first_peer = listing.first_peer != 0 ? hex(listing.first_peer, 16) : "",
                  .receive_count = listing.receive_count,
                  .message_count = listing.message_count,
                  .send_count = listing.send_count};
    for (std::size_t index = 0; index < std::min(listing.listed_count, page::most_listed);
         ++index) {
        const page::Waiting& listed = listing.listed[index];
        Waiting waiting{listed.flags, listed.tag, listed.ignore, listed.size, {}};
        if (!waiting.is(page::Waiting::is_from_anyone))
            waiting.peer = name_of(listed.peer);
        (waiting.is(page::Waiting::is_message) ? queues.messages
         : waiting.is(page::Waiting::is_send)  ? queues.sends
                                               : queues.receives)
            .push_back(waiting);
    }
    for (std::size_t index = 0; index < std::min(listing.collective_count, page::most_collectives);
         ++index) {
        const page::Collective& listed = listing.collectives[index];
        queues.collectives.push_back(
            {collective_names[std::min<std::size_t>(listed.operation, collective_names.size() - 1)],
             listed.group, listed.member_count,
             listed.key >= 0 ? std::optional<std::uint64_t>{listed.key} : std::nullopt});
    }
    return queues;
}

// One answer of an endpoint.
struct Listing {
    Queues queues;
    std::uint64_t polls, missed_peeks;
    bool is_asleep, is_transferring;
};

std::string own_link(int fd)
{
    return "/proc/self/fd/" + std::to_string(fd);
}

bool is_counters_file(const files::path& link, std::error_code& error)
{
    return files::read_symlink(link, error) ==
           std::string("/memfd:") + page::file_name + " (deleted)";
}

// While this is open, the process clears none of the pages in it.
class CountersFile {
public:
    // The process may have put something else behind the link by now, which root must not open.
    explicit CountersFile(const files::path& link)
    {
        const int handle = open(link.c_str(), O_PATH | O_CLOEXEC);
        std::error_code ignored;
        if (handle >= 0 && is_counters_file(own_link(handle), ignored))
            fd_ = open(own_link(handle).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        if (handle >= 0)
            close(handle);
        const struct flock whole_file = {F_RDLCK, SEEK_SET, 0, 0, 0};
        fcntl(fd_, F_OFD_SETLK, &whole_file);
        fstat(fd_, &status_);
    }
    CountersFile(const CountersFile&) = delete;
    ~CountersFile()
    {
        if (fd_ >= 0)
            close(fd_);
    }

    [[nodiscard]] int fd() const { return fd_; }
    [[nodiscard]] ino_t inode() const { return status_.st_ino; }

    // The offsets of its slots. There are none unless it is sealed as weft's are.
    [[nodiscard]] std::vector<std::size_t> slots() const
    {
        const int seals = fcntl(fd_, F_GET_SEALS);
        if (seals < 0 || (seals & F_SEAL_SHRINK) == 0)
            return {};
        const auto end = std::min<std::size_t>(status_.st_size, page::most_slots * page::slot_size);
        std::vector<std::size_t> offsets;
        for (std::size_t offset = 0; offset < end; offset += page::slot_size)
            offsets.push_back(offset);
        return offsets;
    }

private:
    int fd_ = -1;
    struct ::stat status_ {};
};

// Any process can make a file of that name and fill it as it likes, so this copies and checks.
class PageReader {
public:
    PageReader(std::shared_ptr<const CountersFile> file, std::size_t slot)
        : file_(std::move(file)), slot_(slot)
    {}

    std::optional<Endpoint> read(const Process& process) const
    {
        page::Header header{};
        std::vector<page::Row> rows;
        std::vector<page::Path> paths;
        // A process that is stopped in the middle of a change stays there.
        for (int tries = 0; tries < 100; ++tries) {
            if (!copy(0, &header, 1) || header.magic != page::magic || header.version == 0)
                return std::nullopt;
            if (header.version != page::current_version) {
                static std::set<pid_t> told;
                if (told.insert(process.pid).second)
                    tell_user("process " + std::to_string(process.pid) +
                              " has a counters page of version " + std::to_string(header.version) +
                              "; use the weft_stat that came with its weft");
                return std::nullopt;
            }
            rows.resize(std::min<std::size_t>(header.row_count, page::most_rows));
            paths.resize(std::min<std::size_t>(header.path_count, page::most_paths));
            if (!copy(offsetof(page::Page, rows), rows.data(), rows.size()) ||
                !copy(offsetof(page::Page, paths), paths.data(), paths.size()))
                return std::nullopt;
            if (header.generation % 2 == 0 &&
                word_at(offsetof(page::Header, generation)) == header.generation)
                break;
        }
        Endpoint endpoint{process,        header.serial,
                          Clock::now(),   hex(header.endpoint_id, 16),
                          header.context, header.has_queues != 0};
        endpoint.process.rank = rank_in(header.label);
        endpoint.process.host = header.label.host.view();
        add_counts(endpoint, header, rows, paths);
        return endpoint;
    }

    void ask_for_queues()
    {
        request_ = word_at(offsetof(page::Header, queues_asked)) + 1;
        const int writer = open(own_link(file_->fd()).c_str(), O_WRONLY | O_CLOEXEC);
        if (writer < 0)
            return;
        std::ignore = pwrite(writer, &request_, sizeof request_,
                             static_cast<off_t>(slot_ + offsetof(page::Header, queues_asked)));
        close(writer);
    }

    [[nodiscard]] std::optional<Listing> listing() const
    {
        // Another reader may have asked since.
        const std::uint32_t given = word_at(offsetof(page::Header, queues_given));
        const auto copied = std::make_unique<page::Queues>();
        if (static_cast<std::int32_t>(given - request_) < 0 ||
            !copy(offsetof(page::Page, queues), copied.get(), 1) ||
            word_at(offsetof(page::Header, queues_asked)) != given)
            return std::nullopt;
        return Listing{queues_in(*copied), copied->polls, copied->missed_peeks,
                       copied->is_asleep != 0, copied->is_transferring != 0};
    }

private:
    template <typename T>
    bool copy(std::size_t offset, T* to, std::size_t count) const
    {
        return pread(file_->fd(), to, count * sizeof(T), static_cast<off_t>(slot_ + offset)) ==
               static_cast<ssize_t>(count * sizeof(T));
    }

    [[nodiscard]] std::uint32_t word_at(std::size_t offset) const
    {
        std::uint32_t word = 0;
        copy(offset, &word, 1);
        return word;
    }

    static void add_counts(Endpoint& endpoint, const page::Header& header,
                           const std::vector<page::Row>& rows, const std::vector<page::Path>& paths)
    {
        const auto counts_in = [&](const page::Counters& counters) {
            Counts counts;
            for (std::size_t index = 0;
                 index < std::min<std::size_t>(header.counter_count, page::most_counters); ++index)
                counts.values.emplace_back(header.counter_names[index].view(), counters[index]);
            return counts;
        };
        for (std::size_t link = 0;
             link < std::min<std::size_t>(header.link_count, page::most_links); ++link)
            endpoint.links.push_back(
                {std::string(header.link_names[link].view()), counts_in(header.links[link])});

        std::map<std::tuple<std::uint64_t, std::string_view, std::uint32_t>, Peer> peers;
        for (const page::Row& row : rows) {
            if (row.state == page::Row::State::free || row.link >= endpoint.links.size())
                continue;
            Traffic& link = endpoint.links[row.link];
            const auto [place, is_new] =
                peers.try_emplace({row.peer.address, row.peer.name.view(), row.context},
                                  Peer{{link.link, {}}, name_of(row.peer), row.context, false});
            Peer& peer = place->second;
            link.counts += counts_in(row.counters);
            peer.counts += counts_in(row.counters);
            if (row.state == page::Row::State::connected) {
                peer.is_connected = true;
                peer.link = link.link;
            }
            for (const page::Path& path : paths) {
                if (path.row == &row - rows.data())
                    peer.paths.push_back({std::string(path.from.view()),
                                          std::string(path.to.view()), path.subflow_count,
                                          path.bytes_per_second});
            }
        }
        for (auto& [key, peer] : peers)
            endpoint.peers.push_back(std::move(peer));
        std::erase_if(endpoint.links, [](const Traffic& link) {
            return std::ranges::all_of(link.counts.values,
                                       [](const auto& count) { return count.second == 0; });
        });
    }

    std::shared_ptr<const CountersFile> file_;
    std::size_t slot_;
    std::uint32_t request_ = 0;
};

std::vector<files::path> counters_files_of(pid_t pid, bool is_named)
{
    std::vector<files::path> links;
    std::error_code error;
    files::directory_iterator next("/proc/" + std::to_string(pid) + "/fd", error);
    for (; !error && next != files::directory_iterator(); next.increment(error)) {
        std::error_code hidden;
        if (is_counters_file(next->path(), hidden))
            links.push_back(next->path());
        if (hidden == std::errc::permission_denied)
            error = hidden;
        if (error)
            break;
    }
    if (is_named && error == std::errc::permission_denied)
        throw Failure("process " + std::to_string(pid) +
                      " can be read only by its own user or by root");
    return links;
}

// An endpoint that is asked for its queues.
struct Asked {
    std::size_t index; // in the sample
    PageReader reader;
    std::optional<Listing> earlier{};
    std::optional<Listing> latest{};
};

// Drops those that do not answer.
void ask_all(std::list<Asked>& endpoints)
{
    for (Asked& asked : endpoints) {
        asked.earlier = std::exchange(asked.latest, std::nullopt);
        asked.reader.ask_for_queues();
    }
    const auto is_silent = [](const Asked& asked) { return !asked.latest; };
    for (const auto deadline = Clock::now() + queues_timeout;
         std::ranges::any_of(endpoints, is_silent) && Clock::now() < deadline;) {
        std::this_thread::sleep_for(10ms);
        for (Asked& asked : endpoints)
            if (is_silent(asked))
                asked.latest = asked.reader.listing();
    }
    endpoints.remove_if(is_silent);
}

Activity activity_between(const Listing& earlier, const Listing& latest, bool has_counted)
{
    if (has_counted || earlier.is_transferring || latest.is_transferring)
        return Activity::moving;
    if (latest.missed_peeks != earlier.missed_peeks)
        return Activity::probing;
    return latest.polls != earlier.polls || (earlier.is_asleep && latest.is_asleep)
               ? Activity::waiting
               : Activity::away;
}

// It asks twice, since one listing cannot tell a process that waits for its receives from one that
// has posted them and computes.
void add_queues(Sample& sample, std::list<Asked> endpoints)
{
    ask_all(endpoints);
    if (!endpoints.empty())
        std::this_thread::sleep_for(watching_time);
    ask_all(endpoints);
    for (Asked& asked : endpoints) {
        Endpoint& endpoint = sample[asked.index];
        const std::optional<Endpoint> now = asked.reader.read(endpoint.process);
        const bool has_counted = !now || now->total().values != endpoint.total().values;
        Listing& latest = asked.latest.value();
        latest.queues.activity = activity_between(asked.earlier.value(), latest, has_counted);
        endpoint.queues = std::move(latest.queues);
    }
}

} // namespace

Sample take_sample(const std::vector<pid_t>& pids, bool with_queues)
{
    Sample sample;
    std::list<Asked> asked;
    std::set<ino_t> seen; // A child that is being forked has its parent's files.
    for (const pid_t pid : pids.empty() ? all_processes() : pids) {
        for (const files::path& link : counters_files_of(pid, !pids.empty())) {
            const Process process = describe_process(pid);
            const auto file = std::make_shared<const CountersFile>(link);
            if (!seen.insert(file->inode()).second)
                continue;
            for (const std::size_t slot : file->slots()) {
                const PageReader reader{file, slot};
                std::optional<Endpoint> endpoint = reader.read(process);
                if (!endpoint)
                    continue;
                if (with_queues && endpoint->has_queues)
                    asked.push_back({sample.size(), reader});
                else if (with_queues)
                    endpoint->queues.emplace();
                sample.push_back(std::move(*endpoint));
            }
        }
    }
    add_queues(sample, std::move(asked));
    sort_endpoints(sample);
    join_contexts(sample);
    recognize_peers(sample);
    return sample;
}

} // namespace weft::stat
