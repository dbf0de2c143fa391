// The extension module weft_torch._C.
#include "backend.h"
#include "interpreter.h"

#include <rdma/fabric.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

namespace weft::pytorch {

void check_signals()
{
    if (gettid() != getpid())
        return;
    const pybind11::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0)
        throw pybind11::error_already_set{};
}

void run_without_gil(const std::function<void()>& wait)
{
    std::optional<pybind11::gil_scoped_release> released;
    if (PyGILState_Check())
        released.emplace();
    wait();
}

namespace {

// libfabric does that once, at its first call.
void load_providers()
{
    fi_param* parameters = nullptr;
    int count = 0;
    if (fi_getparams(&parameters, &count) == 0)
        fi_freeparams(parameters);
}

c10::intrusive_ptr<c10d::Backend> create_backend(const c10d::DistributedBackendOptions& options)
{
    return c10::make_intrusive<Backend>(options);
}

} // namespace

} // namespace weft::pytorch

PYBIND11_MODULE(_C, module)
{
    using namespace weft::pytorch;
    const pybind11::call_guard<pybind11::gil_scoped_release> without_gil;
    module.def("load_providers", load_providers);
    module.def("create_backend", torch::wrap_pybind_function_no_gil(create_backend));
    module.def("close_all", Communicator::close_all, without_gil);
}
