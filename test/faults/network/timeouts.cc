#include "timeouts.h"

#include <sys/wait.h>

#include <cstdio>

namespace weft::test {
namespace {

struct WaitingCase {
    std::string name;
    std::function<void()> body;
};

std::vector<WaitingCase>& waiting_cases()
{
    static std::vector<WaitingCase> cases;
    return cases;
}

bool is_one_of_many = false;

// Makes the waits of this thread sleep now and then.
class Naps final : public Polled {
    void poll() override
    {
        if (is_one_of_many && ++polls_ % 4 == 0)
            sleep_ms(4);
    }

    unsigned polls_ = 0;
};

// What a case says is kept back unless it fails, since most provoke notices on purpose.
void run_quietly(const WaitingCase& test, const Channel& parent)
{
    int status = 0;
    const std::string said = stderr_of([&] { status = status_of(test.body); });
    if (status != EXIT_SUCCESS)
        std::fprintf(stderr, "-- %s\n%s", test.name.c_str(), said.c_str());
    parent.write(Bytes{static_cast<std::uint8_t>(status)});
}

void run_all_at_once()
{
    is_one_of_many = true;
    std::deque<Child> children;
    for (const WaitingCase& test : waiting_cases()) {
        children.emplace_back([&](const Channel& parent) { run_quietly(test, parent); });
        sleep_ms(40); // Setting up networks takes turns at a lock in the kernel anyway.
    }

    std::string failed;
    std::string skipped;
    for (std::size_t i = 0; i < children.size(); ++i) {
        siginfo_t end{};
        CHECK_EQ(waitid(P_PID, children[i].pid(), &end, WEXITED | WNOWAIT), 0);
        const bool exited_well = end.si_code == CLD_EXITED && end.si_status == 0;
        const int status = exited_well ? children[i].read().at(0) : EXIT_FAILURE;
        if (status != EXIT_SUCCESS)
            (status == skipped_status ? skipped : failed) += " " + waiting_cases()[i].name;
    }
    if (!failed.empty())
        fail("these failed; with WEFT_SOAK_SEED=0 each is a case of its own:" + failed);
    if (!skipped.empty())
        skip("the rest passed, but these cannot run here:" + skipped);
}

[[maybe_unused]] const bool added =
    soaking() || add_case("the_cases_that_mostly_wait_all_at_once", run_all_at_once);

} // namespace

Child::Child(const Body& body)
    : Process{[&](const Channel& parent) {
          const Naps naps;
          body(parent);
      }}
{}

void poll_for(double seconds)
{
    const Stopwatch timer;
    wait_until([&] { return timer.elapsed().count() >= seconds; }, {},
               static_cast<int>(seconds) + 10);
}

void use_timeout(double seconds)
{
    const std::string value = std::to_string(static_cast<int>(seconds * 1000)) + "ms";
    setenv("FI_WEFT_TIMEOUT", value.c_str(), 1);
}

void use_link(LinkKind link)
{
    setenv("FI_WEFT_LINKS", std::string{name_of(link)}.c_str(), 1);
}

void enter_tcp_host()
{
    enter_private_host();
    use_link(LinkKind::tcp);
    unsetenv("FI_WEFT_IFACE");
}

bool add_waiting_case(const std::string& name, const std::function<void()>& body)
{
    if (soaking())
        return add_case(name, body);
    waiting_cases().push_back({name, body});
    return true;
}

bool add_waiting_cases(const std::string& name, void (*body)(Role role))
{
    return add_waiting_case("client/" + name, [body] { body(Role::client); }) &&
           add_waiting_case("server/" + name, [body] { body(Role::server); });
}

bool add_waiting_cases(const std::string& name, void (*body)(LinkKind link))
{
    for (const Link& link : links) {
        add_waiting_case(std::string{name_of(link.kind)} + "/" + name, [&link, body] {
            use_link(link.kind);
            body(link.kind);
        });
    }
    return true;
}

} // namespace weft::test
