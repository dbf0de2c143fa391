// The side that chooses the steps, judges them and writes the report.
#pragma once

#include "counters.h"
#include "steps.h"
#include "survey.h"

#include <array>

namespace weft::verbs_report {

class Leader {
public:
    Leader(Duration timeout, bool is_quick) : timeout_(timeout), is_quick_(is_quick) {}

    // Goes on after a step that fails. Throws if the partner is lost or a signal comes.
    void run(Channel& partner, const Words& partner_settings);
    void fail(const std::string& check, const std::string& cause);

    [[nodiscard]] bool has_failed() const { return has_failed_; }
    [[nodiscard]] std::string report() const;

private:
    // Here, and then at the partner.
    template <typename T>
    using Both = std::array<T, 2>;

    bool choose_addresses();
    void check_link();
    void check_payloads();
    void measure(const std::string& tests);

    Both<Outcome> run_step(const std::string& step, Words arguments);
    Both<Counters> read_ports();
    [[nodiscard]] std::string faults_in(const Both<Outcome>& outcomes) const;
    void note(const std::string& check, const char* verdict, const std::string& detail);
    void keep_output(const std::string& title, const Both<Outcome>& outcomes);

    [[nodiscard]] std::string caveats() const;
    [[nodiscard]] std::string port_changes() const;

    Duration timeout_;
    bool is_quick_;
    Channel* partner_ = nullptr; // during run()
    Both<Survey> hosts_;
    Both<std::string> addresses_;
    bool has_failed_ = false;
    bool has_rxm_ = true;

    // How far each port's counters moved while weft ran alone, and while rxm ran too.
    Both<Counters> moved_alone_;
    Both<Counters> moved_beside_rxm_;
    // Parts of the report.
    std::string checks_;
    std::string figures_;
    std::string traffic_;
    std::string outputs_;
};

} // namespace weft::verbs_report
