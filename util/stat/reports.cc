#include "reports.h"

#include "cli/failure.h"
#include "cli/text.h"

#include <nlohmann/json.hpp>

#include <charconv>
#include <fstream>
#include <iostream>
#include <map>
#include <sstream>
#include <utility>

namespace weft::stat {
namespace {

constexpr std::size_t longest_text = 256; // Those of a real report are shorter.

// A value of a report. Each call throws unless that is of the kind that it asks for.
class Field {
public:
    Field(const nlohmann::json& value, std::string_view key) : value_(value), key_(key) {}

    [[nodiscard]] bool is_null() const { return value_.is_null(); }
    [[nodiscard]] bool has(const char* key) const { return value_.contains(key); }

    Field operator[](const char* key) const
    {
        const auto found = value_.find(key);
        if (found == value_.end())
            throw Failure("it is damaged: \"" + std::string(key) + "\" is missing");
        return {*found, key};
    }

    [[nodiscard]] std::vector<Field> items(std::size_t most) const
    {
        require(value_.is_array() && value_.size() <= most,
                "a list that weft_stat could have made");
        std::vector<Field> all;
        for (const nlohmann::json& item : value_)
            all.emplace_back(item, key_);
        return all;
    }

    [[nodiscard]] bool flag() const
    {
        require(value_.is_boolean(), "true or false");
        return value_.get<bool>();
    }

    template <typename Number = std::uint64_t>
    [[nodiscard]] Number number() const
    {
        require(value_.is_number_unsigned() && std::in_range<Number>(value_.get<std::uint64_t>()),
                "a whole number in its range");
        return value_.get<Number>();
    }

    template <typename Number>
    [[nodiscard]] std::optional<Number> number_or_null() const
    {
        return is_null() ? std::nullopt : std::optional{number<Number>()};
    }

    // Null counts as empty.
    [[nodiscard]] std::string text() const
    {
        if (is_null())
            return {};
        require(value_.is_string(), "a text");
        return value_.get_ref<const std::string&>().substr(0, longest_text);
    }

    [[nodiscard]] std::uint64_t hexadecimal() const
    {
        const std::string digits = text();
        const char* end = digits.data() + digits.size();
        std::uint64_t bits = 0;
        require(digits.starts_with("0x"), "a hexadecimal number");
        const auto read = std::from_chars(digits.data() + 2, end, bits, 16);
        require(read.ec == std::errc{} && read.ptr == end, "a hexadecimal number");
        return bits;
    }

    [[nodiscard]] std::size_t index_in(const auto& names) const
    {
        const auto found = std::ranges::find(
            names, text(), [](const char* name) { return std::string_view(name); });
        require(found != names.end(), "one that this weft_stat knows");
        return static_cast<std::size_t>(found - names.begin());
    }

    [[nodiscard]] Counts counts() const
    {
        require(value_.is_object() && value_.size() <= page::most_counters, "a set of counters");
        Counts counts;
        counts.values.reserve(value_.size());
        for (auto item = value_.begin(); item != value_.end(); ++item)
            counts.values.emplace_back(item.key(), Field(*item, key_).number());
        return counts;
    }

private:
    void require(bool holds, const char* kind) const
    {
        if (!holds)
            throw Failure("it is damaged: \"" + std::string(key_) + "\" is not " + kind);
    }

    const nlohmann::json& value_;
    std::string_view key_;
};

PeerName read_name(const Field& peer)
{
    return {peer["address"].number_or_null<std::uint64_t>(), peer["name"].text(),
            peer["rank"].number_or_null<long>(), peer["host"].text(),
            peer["pid"].number_or_null<pid_t>()};
}

Traffic read_traffic(const Field& traffic)
{
    return {traffic["link"].text(), traffic["counters"].counts()};
}

// `role` is is_message, is_send, or 0 for receives.
std::vector<Waiting> read_list(const Field& list, std::uint64_t role)
{
    constexpr std::array kinds{"untagged", "tagged", "collective"};
    constexpr std::array<std::uint64_t, 3> kind_flags{0, page::Waiting::is_tagged,
                                                      page::Waiting::is_collective};
    std::vector<Waiting> all;
    for (const Field& item : list.items(page::most_listed)) {
        Waiting waiting{
            role | kind_flags[item["kind"].index_in(kinds)], 0, 0, item["size"].number(), {}};
        if (!item["peer"].is_null())
            waiting.peer = read_name(item["peer"]);
        if (role != page::Waiting::is_send)
            waiting.tag = item["tag"].hexadecimal();
        if (role == 0)
            waiting.ignore = item["ignore"].hexadecimal();
        if (role == page::Waiting::is_message && item["holds_up_sender"].flag())
            waiting.flags |= page::Waiting::is_with_sender;
        all.push_back(std::move(waiting));
    }
    return all;
}

Queues read_queues(const Field& waiting)
{
    Queues queues{static_cast<Activity>(waiting["activity"].index_in(activity_names)),
                  waiting["first_peer"].text(),
                  waiting["receive_count"].number(),
                  waiting["message_count"].number(),
                  waiting["send_count"].number(),
                  read_list(waiting["receives"], 0),
                  read_list(waiting["messages"], page::Waiting::is_message),
                  read_list(waiting["sends"], page::Waiting::is_send)};
    for (const Field& item : waiting["collectives"].items(page::most_collectives))
        queues.collectives.push_back(
            {collective_names[item["operation"].index_in(collective_names)],
             item["group"].hexadecimal(), item["member_count"].number(),
             item["key"].number_or_null<std::uint64_t>()});
    return queues;
}

Endpoint read_endpoint(const Field& item)
{
    if (item.has("pid") && !item.has("waiting"))
        throw Failure("it has no queues; make it with weft_stat --waiting --json");
    Endpoint endpoint{{item["pid"].number<pid_t>(), item["command"].text(), item["host"].text(),
                       item["rank"].number_or_null<long>(), item["job_size"].number_or_null<long>(),
                       item["job"].text(), static_cast<Mpi>(item["mpi"].index_in(mpi_names))},
                      0,
                      {},
                      item["id"].text(),
                      item["context"].number<std::uint32_t>(),
                      true};
    if (endpoint.id.empty())
        throw Failure("it is damaged: an endpoint has no id");
    for (const Field& link : item["links"].items(page::most_links))
        endpoint.links.push_back(read_traffic(link));
    for (const Field& peer : item["peers"].items(page::most_rows))
        endpoint.peers.push_back({read_traffic(peer), read_name(peer),
                                  peer["context"].number<std::uint32_t>(),
                                  peer["connected"].flag()});
    if (!item["waiting"].is_null())
        endpoint.queues = read_queues(item["waiting"]);
    return endpoint;
}

void read_report(const Field& report, Sample& sample)
{
    if (!report.has("weft_stat"))
        throw Failure("it is not a report of weft_stat");
    if (!report.has("format") || report["format"].number() != report_format)
        throw Failure("it is from weft_stat " + report["weft_stat"].text() +
                      ", whose format is another; use one version on all hosts");
    for (const Field& item : report["endpoints"].items(SIZE_MAX))
        sample.push_back(read_endpoint(item));
}

// Each is parsed by itself, so that no more than one host's is in memory as JSON.
void read_reports(std::istream& stream, Sample& sample)
{
    for (std::size_t number = 1; !(stream >> std::ws).eof(); ++number) {
        const std::string subject = "report " + std::to_string(number);
        try {
            nlohmann::json report;
            stream >> report;
            read_report({report, "report"}, sample);
        } catch (const nlohmann::json::exception& error) {
            const std::string_view cause = error.what();
            throw Failure("it is not whole JSON: " +
                          std::string(cause.substr(cause.find(' ') + 1, longest_text)))
                .about(subject);
        } catch (const Failure& failure) {
            throw failure.about(subject);
        }
    }
}

// pdsh, clush and srun --label mix the lines of their hosts, and start each with "NAME: ". No line
// of a report starts like that.
std::map<std::string, std::stringstream> lines_by_label(std::istream& file)
{
    constexpr const char* letters =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_ ";
    std::map<std::string, std::stringstream> streams;
    for (std::string line; std::getline(file, line);) {
        const std::size_t end = line.find_first_not_of(letters);
        const bool has_label = end < longest_text && line[end] == ':';
        const std::string_view all = line;
        if (!trimmed(all).empty())
            streams[std::string(trimmed(all.substr(0, has_label ? end : 0)))]
                << all.substr(has_label ? end + 1 : 0) << '\n';
    }
    return streams;
}

void read_file(std::istream& file, Sample& sample)
{
    std::map<std::string, std::stringstream> streams = lines_by_label(file);
    check_system(file.bad() ? -1 : 0, "read it");
    if (streams.empty())
        throw Failure("it is empty");
    while (!streams.empty()) {
        const auto next = streams.extract(streams.begin());
        try {
            read_reports(next.mapped(), sample);
        } catch (const Failure& failure) {
            throw next.key().empty() ? failure : failure.about("the lines of " + next.key());
        }
    }
}

} // namespace

Sample join_reports(const std::vector<std::string>& paths)
{
    Sample sample;
    for (const std::string& path : paths) {
        try {
            if (path == "-") {
                read_file(std::cin, sample);
            } else {
                std::ifstream file(path);
                check_system(file ? 0 : -1, "open it");
                read_file(file, sample);
            }
        } catch (const Failure& failure) {
            throw failure.about(path == "-" ? "standard input" : path);
        }
    }
    std::ranges::reverse(sample);
    sort_endpoints(sample);
    const auto key = [](const Endpoint& endpoint) {
        return std::tie(endpoint.process.host, endpoint.process.pid, endpoint.id, endpoint.context);
    };
    const auto is_same = [&](const Endpoint& one, const Endpoint& other) {
        return key(one) == key(other);
    };
    sample.erase(std::unique(sample.begin(), sample.end(), is_same), sample.end());
    recognize_peers(sample);
    return sample;
}

} // namespace weft::stat
