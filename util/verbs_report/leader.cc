#include "leader.h"

#include "cli/text.h"
#include "markdown.h"

#include <charconv>
#include <ctime>

namespace weft::verbs_report {
namespace {

constexpr std::array side_names{"first host", "second host"};
constexpr const char* all_tests = "latency,rate,bandwidth,put,get,fetch-add";
constexpr const char* all_sizes = "8,64k,1M";

template <typename Number>
Number number_in(std::string_view text)
{
    Number number{};
    std::from_chars(text.data(), text.data() + text.size(), number);
    return number;
}

std::string exact_text(Duration time)
{
    return std::to_string(std::chrono::ceil<std::chrono::milliseconds>(time).count()) + "ms";
}

std::int64_t count_of(const Counters& counters, const Counters::key_type& key)
{
    const auto found = counters.find(key);
    return found == counters.end() ? 0 : found->second;
}

std::int64_t payload_on(const char* link, const Counters& traffic)
{
    return count_of(traffic, {link, "bytes_sent"}) + count_of(traffic, {link, "bytes_received"}) +
           count_of(traffic, {link, "rma_bytes"});
}

// One line of weft_bench --csv, whose contestants here have no commas in their names.
struct CsvLine {
    explicit CsvLine(std::string_view line) : fields(split(line, ',')) { fields.resize(16); }

    [[nodiscard]] bool is_of(const std::string& contestant) const
    {
        return fields[1] == '"' + contestant + '"';
    }
    [[nodiscard]] double value(std::size_t field) const
    {
        return std::strtod(std::string(fields[field]).c_str(), nullptr);
    }
    [[nodiscard]] std::string number(std::size_t field) const
    {
        return format_number(value(field));
    }
    [[nodiscard]] std::string time(std::size_t field) const
    {
        return format_duration(std::chrono::duration<double, std::nano>(value(field)));
    }
    [[nodiscard]] std::string test() const { return std::string(fields[0]); }
    [[nodiscard]] std::string size() const
    {
        return format_size(number_in<std::uint64_t>(fields[2]));
    }
    [[nodiscard]] std::string figure() const
    {
        if (fields[9] == "ns")
            return time(10) + " (" + time(11) + ')';
        return number(10) + ' ' + std::string(fields[9]) + " (" + number(11) + ')';
    }
    [[nodiscard]] std::string speedup() const
    {
        return fields[13].empty() ? "" : number(13) + " (" + number(14) + " to " + number(15) + ')';
    }

    std::vector<std::string_view> fields;
};

// rxm's line, if it has one, comes just before weft's.
std::string figure_rows(std::string_view csv)
{
    std::string rows;
    std::string baseline;
    for (const std::string_view text : split(csv, '\n')) {
        const CsvLine line(text);
        if (line.is_of("weft"))
            rows += table_row({line.test(), line.size(), line.figure(), baseline, line.speedup()});
        baseline = line.is_of(rxm) ? line.figure() : "";
    }
    return rows;
}

// weft_info's line about the verbs link, from its verdict on.
std::string_view verdict_on_verbs(std::string_view weft_info)
{
    constexpr std::string_view lead = "  verbs ";
    for (const std::string_view line : split(weft_info, '\n'))
        if (line.starts_with(lead))
            return trimmed(line.substr(lead.size()));
    return "";
}

std::string describe_host(const Survey& host, const char* side)
{
    if (host.facts.empty())
        return "";
    std::string text = "\n## The " + std::string(side) + ": " + plain(host.name) + '\n' +
                       table_head({"Subject", "Value"});
    for (const std::string_view line : split(trimmed(host.facts), '\n')) {
        const std::vector<std::string_view> cells = split(line, '\t');
        text += table_row(Words(cells.begin(), cells.end()));
    }
    return text + "\nweft_info says:\n" + verbatim(host.weft_info);
}

} // namespace

void Leader::run(Channel& partner, const Words& partner_settings)
{
    partner_ = &partner;
    Words opening{"begin", exact_text(timeout_)};
    opening.insert(opening.end(), partner_settings.begin(), partner_settings.end());
    partner.send(opening);
    prepare_environment();
    hosts_[0] = Survey::of_this_host(partner, timeout_);
    hosts_[1] = Survey::from(partner.receive(2 * timeout_ + slack, Survey::word_count));

    if (choose_addresses()) {
        check_link();
        check_payloads();
        // Apart, so that one kind of operation that fails does not hide the others.
        for (const std::string& tests :
             is_quick_ ? Words{all_tests} : Words{"latency,rate,bandwidth", "put,get", "fetch-add"})
            measure(tests);
    }
    partner.send({"end"});
}

// Of several ports, it takes the pair that is most likely to share a subnet.
bool Leader::choose_addresses()
{
    const std::string check = "Both hosts have an adapter";
    std::ptrdiff_t longest = -1;
    for (const std::string& here : hosts_[0].addresses) {
        for (const std::string& there : hosts_[1].addresses) {
            // Digits of the last part say nothing about the subnet.
            const std::string network = here.substr(0, here.find_last_of(".:") + 1);
            const auto common = std::ranges::mismatch(network, there).in1 - network.begin();
            if (common > longest) {
                longest = common;
                addresses_ = {here, there};
            }
        }
    }
    if (longest >= 0) {
        note(check, "ok", "between " + addresses_[0] + " and " + addresses_[1]);
        return true;
    }
    const bool on_both = hosts_[0].addresses.empty() && hosts_[1].addresses.empty();
    fail(check, "weft finds no RDMA port that it can use on " +
                    (on_both ? "either host" : hosts_[hosts_[0].addresses.empty() ? 0 : 1].name) +
                    ", so nothing was run; see what weft_info says in the report");
    return false;
}

void Leader::check_link()
{
    const std::string check = "The verbs link connects";
    const Both<Outcome> outcomes = run_step(link_step, {});
    keep_output(check, outcomes);
    const std::string_view verdict = verdict_on_verbs(outcomes[0].output);
    if (verdict.starts_with("ok "))
        note(check, "ok", std::string(trimmed(verdict.substr(2))));
    else
        fail(check, verdict.empty() ? faults_in(outcomes) : std::string(verdict));
}

void Leader::check_payloads()
{
    const std::string check = "Every byte arrives right";
    const Both<Outcome> outcomes =
        run_step(payload_step, {"--check", "--tests", all_tests, "--sizes", all_sizes, "--rounds",
                                is_quick_ ? "1" : "5"});
    if (const std::string faults = faults_in(outcomes); faults.empty())
        note(check, "ok", "in messages, puts, gets and fetch-adds");
    else
        fail(check, faults);
    keep_output(check, {Outcome{0, "", outcomes[0].complaints, ""}, outcomes[1]});

    const Both<Counters> traffic{parse_counters(outcomes[0].traffic),
                                 parse_counters(outcomes[1].traffic)};
    Counters all = traffic[0];
    all.insert(traffic[1].begin(), traffic[1].end());
    for (const auto& [key, ignored] : all) {
        const Both<std::int64_t> counts{count_of(traffic[0], key), count_of(traffic[1], key)};
        if (counts[0] != 0 || counts[1] != 0)
            traffic_ += table_row(
                {key.first, key.second, std::to_string(counts[0]), std::to_string(counts[1])});
    }

    const std::string carrier = "verbs carries the data, and TCP none";
    const auto size_on = [&](const char* link) {
        const auto bytes = std::max(payload_on(link, traffic[0]), payload_on(link, traffic[1]));
        return bytes < 1'000'000 ? std::to_string(bytes) + " B"
                                 : std::to_string(bytes / 1'000'000) + " MB";
    };
    const std::string shares = size_on("verbs") + " on verbs, " + size_on("tcp") + " on tcp";
    if (std::ranges::all_of(traffic, [](const Counters& side) {
            return payload_on("verbs", side) > 0 && payload_on("tcp", side) == 0;
        }))
        note(carrier, "ok", shares);
    else
        fail(carrier, traffic[0].empty() || traffic[1].empty()
                          ? "a side ended without giving its counters"
                          : shares);
}

void Leader::measure(const std::string& tests)
{
    const std::string check = "Measuring " + tests;
    const Words arguments{
        "--csv", "--tests", tests, "--sizes", all_sizes, "--rounds", is_quick_ ? "1" : "21"};
    if (has_rxm_) {
        const Both<Outcome> outcomes = run_step(beside_rxm_step, arguments);
        const std::string faults = faults_in(outcomes);
        if (faults.empty()) {
            figures_ += figure_rows(outcomes[0].output);
            note(check, "ok", std::string("beside ") + rxm);
            return;
        }
        keep_output(check + " beside " + rxm, outcomes);
        has_rxm_ = outcomes[0].status != static_cast<int>(Status::unavailable);
        // A failure of weft's must count, even if it does not come again.
        if (outcomes[0].complaints.find("weft_bench: weft: ") != std::string::npos)
            fail(check + " beside " + rxm, faults);
        else
            note(check + " beside " + rxm, "left out", faults);
    }
    const Both<Outcome> outcomes = run_step(weft_step, arguments);
    figures_ += figure_rows(outcomes[0].output);
    if (const std::string faults = faults_in(outcomes); faults.empty()) {
        note(check, "ok", "weft alone");
    } else {
        fail(check, faults);
        keep_output(check, outcomes);
    }
}

Leader::Both<Outcome> Leader::run_step(const std::string& step, Words arguments)
{
    if (step != link_step)
        arguments.insert(arguments.end(), {"--turn", is_quick_ ? "1ms" : "20ms", "--window",
                                           is_quick_ ? "2" : "64"});
    const Both<Counters> before = read_ports();

    Both<Outcome> outcomes;
    partner_->send({"listen", step, addresses_[1]});
    const std::string server = partner_->receive(timeout_ + slack, 1).front();
    if (!server.empty()) {
        arguments.insert(arguments.end(), {"--connect", server});
        outcomes[0] = outcome_of(start_step(step, addresses_[0], arguments), *partner_, timeout_);
    }
    // After a failure here, the server may be waiting for a client that never comes.
    const bool may_hang = server.empty() || outcomes[0].status != 0;
    const Duration grace = may_hang ? std::chrono::seconds(1) : timeout_;
    partner_->send({"finish", exact_text(grace)});
    const Words there = partner_->receive(grace + slack, 3);
    outcomes[1] = {number_in<int>(there[0]), "", there[1], there[2]};

    const Both<Counters> after = read_ports();
    Both<Counters>& moved = step == beside_rxm_step ? moved_beside_rxm_ : moved_alone_;
    for (const std::size_t side : {0U, 1U})
        for (const auto& [key, count] : after[side])
            if (before[side].contains(key))
                moved[side][key] += count - before[side].at(key);
    return outcomes;
}

Leader::Both<Counters> Leader::read_ports()
{
    partner_->send({"ports"});
    return {parse_counters(text_of(read_port_counters())),
            parse_counters(partner_->receive(slack, 1).front())};
}

// Empty if there is none. A failure here mostly causes one there, so it tells only the first.
std::string Leader::faults_in(const Both<Outcome>& outcomes) const
{
    for (const std::size_t side : {0U, 1U}) {
        const Outcome& outcome = outcomes[side];
        if (outcome.status == 0)
            continue;
        const std::string place = std::string("on the ") + side_names[side] + ", ";
        if (outcome.status == Outcome::timed_out)
            return place + "it did not end within " + format_duration(timeout_);
        if (outcome.complaints.empty())
            return place + "it ended with status " + std::to_string(outcome.status);
        return place + std::string(split(trimmed(outcome.complaints), '\n').back());
    }
    return "";
}

void Leader::note(const std::string& check, const char* verdict, const std::string& detail)
{
    checks_ += table_row({check, verdict, detail});
    tell_user(check + ": " + verdict + " (" + detail + ')');
}

void Leader::fail(const std::string& check, const std::string& cause)
{
    has_failed_ = true;
    note(check, "FAILED", cause);
}

void Leader::keep_output(const std::string& title, const Both<Outcome>& outcomes)
{
    for (const std::size_t side : {0U, 1U})
        if (const std::string text = outcomes[side].output + outcomes[side].complaints;
            !text.empty())
            outputs_ +=
                '\n' + plain(title) + ", on the " + side_names[side] + ":\n" + verbatim(text);
}

std::string Leader::caveats() const
{
    std::string text;
    for (const std::size_t side : {0U, 1U})
        for (const std::string& device : hosts_[side].software_devices)
            text += "\n**" + plain(device) + " on the " + side_names[side] +
                    " is a software device.** Figures from it say nothing about an adapter.\n";
    if (!hosts_[0].boot_id.empty() && hosts_[0].boot_id == hosts_[1].boot_id)
        text += "\n**Both sides ran on one machine.**\n";
    if (is_quick_)
        text += "\n**This was a quick run.** Its figures are too rough to compare.\n";
    return text;
}

std::string Leader::port_changes() const
{
    std::string rows;
    std::size_t unchanged = 0;
    for (const std::size_t side : {0U, 1U}) {
        for (const auto& [key, alone] : moved_alone_[side]) {
            const std::int64_t beside = count_of(moved_beside_rxm_[side], key);
            if (alone == 0 && beside == 0 &&
                lower_case(key.second).find("rnr") == std::string::npos)
                ++unchanged;
            else
                rows += table_row({side_names[side], key.first, key.second, std::to_string(alone),
                                   std::to_string(beside)});
        }
    }
    if (!rows.empty())
        rows = table_head({"Host", "Port", "Counter", "weft alone", "weft and rxm"}) + rows;
    return "\nThese are the changes during the steps, and include other users' traffic.\n" + rows +
           "\nCounters of errors that did not change: " + std::to_string(unchanged) + ".\n";
}

std::string Leader::report() const
{
    std::array<char, 32> date{};
    const std::time_t now = std::time(nullptr);
    std::strftime(date.data(), date.size(), "%F %R UTC", std::gmtime(&now));

    std::string text = "# weft on verbs between two hosts\n\nWritten by weft_verbs_report on " +
                       std::string(date.data()) + ". " +
                       (has_failed_ ? "**A check failed.**\n" : "Every check passed.\n") +
                       caveats() + "\n## Checks\n" + table_head({"Check", "Result", "Detail"}) +
                       checks_;
    if (!figures_.empty())
        text += "\n## Figures\n\nEach is a median, with p99 in brackets. Latency is one way, and "
                "fetch-add is a round trip.\nA speed-up above 1 means that weft is faster, and has "
                "its quartiles in brackets.\n" +
                table_head({"Test", "Size", "weft", rxm, "Speed-up"}) + figures_;
    if (!addresses_[0].empty())
        text += "\n## The ports' error and RNR counters\n" + port_changes();
    if (!traffic_.empty())
        text += "\n## weft's counters in the check of every byte\n" +
                table_head({"Link", "Counter", "First host", "Second host"}) + traffic_;
    for (const std::size_t side : {0U, 1U})
        text += describe_host(hosts_[side], side_names[side]);
    return outputs_.empty() ? text : text + "\n## What the steps printed\n" + outputs_;
}

} // namespace weft::verbs_report
