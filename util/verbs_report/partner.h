// The side that does as the leader asks. Each request starts with its name.
//
//     Request                    Answer
//     begin TIMEOUT SETTING...   the words of a Survey
//     ports                      the ports' counters
//     listen STEP ADDRESS        where that step's server listens, or an empty word
//     finish GRACE               that server's status, complaints and traffic
//     end
#pragma once

#include "channel.h"

namespace weft::verbs_report {

// Only a leader that has started this process itself may change its environment.
void serve(Channel& leader, bool takes_settings);

// NAME=VALUE, of the variables that the partner should share.
Words settings_to_pass_on();

} // namespace weft::verbs_report
