#include "pages.h"

#include "cli/text.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <thread>

namespace weft::stat {
namespace {

using namespace std::chrono_literals;
namespace files = std::filesystem;

// An endpoint's thread checks for a request about every 128 ms.
constexpr auto queues_timeout = 1500ms;

std::optional<long> whole_number_in(std::string_view text)
{
    long number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    return error == std::errc{} && end == text.end() ? std::optional{number} : std::nullopt;
}

Process describe_process(pid_t pid)
{
    const std::string folder = "/proc/" + std::to_string(pid);
    const std::string command = contents_of(folder + "/comm");
    Process process{pid, command.substr(0, command.rfind('\n')), {}};
    const std::string environment = contents_of(folder + "/environ");
    for (const std::string_view name : {"RANK=", "PMIX_RANK=", "PMI_RANK=", "SLURM_PROCID="}) {
        for (const std::string_view entry : split(environment, '\0')) {
            if (!process.rank && entry.starts_with(name))
                process.rank = whole_number_in(entry.substr(name.size()));
        }
    }
    // These include the bit that marks the library's own tags.
    const auto has = [&](const char* name) { return environment.find(name) != std::string::npos; };
    if (process.rank)
        process.tag_bits = has("I_MPI_HYDRA_UUID=") || has("I_MPI_OFI_PROVIDER=") ? 21 : 32;
    return process;
}

PeerName name_of(const page::Peer& peer)
{
    return {peer.address == page::no_address ? std::nullopt : std::optional{peer.address},
            std::string(peer.name.view())};
}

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
            if (!copy(offsetof(page::Page, rows), rows.data(), rows.size()))
                return std::nullopt;
            if (header.generation % 2 == 0 &&
                word_at(offsetof(page::Header, generation)) == header.generation)
                break;
        }
        Endpoint endpoint{process,        header.serial,
                          Clock::now(),   hex(header.endpoint_id, 16),
                          header.context, header.has_queues != 0};
        add_counts(endpoint, header, rows);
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

    [[nodiscard]] std::optional<Queues> queues() const
    {
        // Another reader may have asked since.
        const std::uint32_t given = word_at(offsetof(page::Header, queues_given));
        const auto copied = std::make_unique<page::Queues>();
        if (static_cast<std::int32_t>(given - request_) < 0 ||
            !copy(offsetof(page::Page, queues), copied.get(), 1) ||
            word_at(offsetof(page::Header, queues_asked)) != given)
            return std::nullopt;

        Queues queues{copied->receive_count, copied->message_count};
        for (std::size_t index = 0; index < std::min(copied->listed_count, page::most_listed);
             ++index) {
            const page::Waiting& listed = copied->listed[index];
            Waiting waiting{listed.flags, listed.tag, listed.ignore, listed.size, {}};
            if (!waiting.is(page::Waiting::is_from_anyone))
                waiting.peer = name_of(listed.peer);
            (waiting.is(page::Waiting::is_message) ? queues.messages : queues.receives)
                .push_back(waiting);
        }
        return queues;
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
                           const std::vector<page::Row>& rows)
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

std::vector<pid_t> all_processes()
{
    std::vector<pid_t> pids;
    for (const files::path& folder : files::directory_iterator("/proc")) {
        if (const auto pid = whole_number_in(folder.filename().native()))
            pids.push_back(static_cast<pid_t>(*pid));
    }
    return pids;
}

// A receive in a shared context knows its peer only by address.
void complete_name(PeerName& name, const Endpoint& endpoint)
{
    if (!name.name.empty())
        return;
    for (const Peer& peer : endpoint.peers)
        if (peer.who.address == name.address)
            name = peer.who;
}

// A name holds the id of its endpoint, as in weft://5f0c41d2a97be310@10.0.0.7:40211.
void recognize_peers(Sample& sample)
{
    std::map<std::string, const Process*> by_id;
    for (const Endpoint& endpoint : sample)
        by_id["weft://" + endpoint.id] = &endpoint.process;
    const auto recognize = [&](PeerName& peer) {
        if (const auto found = by_id.find(peer.name.substr(0, peer.name.find('@')));
            found != by_id.end())
            peer.process = *found->second;
    };
    for (Endpoint& endpoint : sample) {
        for (Peer& peer : endpoint.peers)
            recognize(peer.who);
        if (!endpoint.queues)
            continue;
        for (std::vector<Waiting>* list : {&endpoint.queues->receives, &endpoint.queues->messages})
            for (Waiting& waiting : *list)
                if (waiting.peer) {
                    complete_name(*waiting.peer, endpoint);
                    recognize(*waiting.peer);
                }
    }
}

} // namespace

Sample take_sample(const std::vector<pid_t>& pids, bool with_queues)
{
    Sample sample;
    std::list<std::pair<std::size_t, PageReader>> asked; // each with its index in the sample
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
                    asked.emplace_back(sample.size(), reader).second.ask_for_queues();
                else if (with_queues)
                    endpoint->queues.emplace();
                sample.push_back(std::move(*endpoint));
            }
        }
    }
    for (const auto deadline = Clock::now() + queues_timeout;
         !asked.empty() && Clock::now() < deadline;) {
        std::this_thread::sleep_for(10ms);
        asked.remove_if([&](const auto& one) {
            return (sample[one.first].queues = one.second.queues()).has_value();
        });
    }
    std::ranges::stable_sort(sample, {}, [](const Endpoint& endpoint) {
        return std::tie(endpoint.process.command, endpoint.process.rank, endpoint.process.pid,
                        endpoint.id, endpoint.context);
    });
    join_contexts(sample);
    recognize_peers(sample);
    return sample;
}

} // namespace weft::stat
