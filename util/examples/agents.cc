// Agents that now and then pay a part of their wealth to another. Each lives on one rank, and the
// payments between ranks travel in Protobuf bundles.
#include "util/examples/agents.pb.h"

#include <weft/group.h>

#include <cstdio>
#include <map>
#include <random>

int main()
try {
    weft::Group group = weft::Group::join();
    const auto home_of = [&](std::uint32_t id) { return static_cast<int>(id) % group.size(); };

    economy::Population population;
    for (std::uint32_t id = 0; group.rank() == 0 && id < 100; ++id) {
        economy::Agent& agent = *population.add_agents();
        agent.set_id(id);
        agent.set_wealth(1000);
    }
    group.broadcast(population, 0);

    struct Resident {
        std::int64_t wealth;
        std::mt19937 random;
    };
    std::map<std::uint32_t, Resident> residents;
    for (const economy::Agent& agent : population.agents()) {
        if (home_of(agent.id()) == group.rank())
            residents[agent.id()] = {agent.wealth(), std::mt19937{agent.id()}};
    }

    // A payment takes one step to arrive, so each exchange runs beside the next step's decisions.
    weft::Future<std::vector<economy::Bundle>> in_transit;
    const auto take_delivery = [&] {
        for (const economy::Bundle& bundle : in_transit.get())
            for (const economy::Payment& payment : bundle.payments())
                residents.at(payment.payee()).wealth += payment.amount();
    };
    for (int step = 0; step < 200; ++step) {
        std::vector<economy::Bundle> bundles(group.size());
        for (auto& [id, resident] : residents) {
            if (resident.random() % 8 != 0)
                continue;
            const std::uint32_t payee = resident.random() % population.agents_size();
            economy::Payment& payment = *bundles[home_of(payee)].add_payments();
            payment.set_payee(payee);
            payment.set_amount(resident.wealth / 4);
            resident.wealth -= payment.amount();
        }
        if (in_transit.valid())
            take_delivery();
        in_transit = group.start_alltoall(bundles);
    }
    take_delivery();

    economy::Population census;
    for (const auto& [id, resident] : residents) {
        economy::Agent& agent = *census.add_agents();
        agent.set_id(id);
        agent.set_wealth(resident.wealth);
    }
    long total = 0;
    long squares = 0;
    for (const economy::Population& part : group.gather(census, 0)) {
        for (const economy::Agent& agent : part.agents()) {
            total += agent.wealth();
            squares += agent.wealth() * agent.wealth() * (agent.id() + 1);
        }
    }
    if (group.rank() == 0)
        std::printf("total wealth %ld, checksum %ld\n", total, squares);
} catch (const std::exception& error) {
    std::fprintf(stderr, "agents: %s\n", error.what());
    return 1;
}
