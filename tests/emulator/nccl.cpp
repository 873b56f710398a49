// NCCL over MPI, as far as the back end uses it. The rules are those of its guide and of nccl.h.
#include <fmt/format.h>
#include <mpi.h>
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tests/emulator/control.h"
#include "tests/emulator/fault.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/runtime.h"
#include "tests/emulator/tally.h"

namespace lockstep::emulator {
namespace {

// Each starts with a label for its operation, which the receiver compares with its own.
struct Message {
  int peer;
  std::string label;
  char* memory;
  size_t bytes;
  bool incoming;
  std::string packet;
};

struct Comm;

// One collective, or one group of sends and receives.
struct Exchange {
  Comm* comm = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Message> messages;
  std::function<void(Exchange&)> conclude;  // by default, stores what came
  std::vector<MPI_Request> requests;
  bool ended = false;

  Job job() const;
  void post();
  bool operator()();
};

struct Comm {
  MPI_Comm channel = MPI_COMM_NULL;
  int rank = 0;
  int size = 1;
  bool blocking = true;
  bool aborted = false;
  ncclResult_t error = ncclSuccess;
  // Without `blocking`, a call takes effect only after the state has been asked for twice.
  int busy_for = 0;
  std::shared_ptr<Exchange> unqueued;
  // MPI may still write to those that an abort cuts short.
  std::list<std::shared_ptr<Exchange>> in_flight;
};

std::list<Comm> comms;
int64_t exchanges = 0;  // on all of them
int group_depth = 0;
Exchange group;

// The last call that went on a stream, on any communicator.
struct {
  std::shared_ptr<Exchange> exchange;
  cudaEvent_t started = nullptr;
} latest;

std::string_view variable_text(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

int library_version() {
  return variable_text("LOCKSTEP_EMULATOR_OLD_NCCL") == "1" ? NCCL_VERSION(2, 25, 1)
                                                            : NCCL_VERSION_CODE;
}

bool keeps_launch_order() {
  return library_version() >= NCCL_VERSION(2, 26, 0) &&
         variable_text("NCCL_LAUNCH_ORDER_IMPLICIT") == "1";
}

void check_mpi(int status) {
  if (status != MPI_SUCCESS) fault("MPI failed under the stand-in for NCCL");
}

// Its bytes are those sent to other ranks and received from them.
Job Exchange::job() const {
  const std::string& label = messages.front().label;
  Job made{"NCCL", label.substr(1, label.find(' ') - 1)};
  for (const Message& message : messages) {
    if (message.peer == comm->rank) continue;
    (message.incoming ? made.cost.written : made.cost.read) += static_cast<int64_t>(message.bytes);
  }
  return made;
}

void Exchange::post() {
  for (Message& message : messages) {
    message.packet = message.label;
    message.packet.append(message.memory, message.bytes);
    if (message.incoming) std::memset(message.packet.data(), 0, message.packet.size());
    const int count = static_cast<int>(message.packet.size());
    MPI_Request* request = &requests.emplace_back();
    check_mpi(message.incoming ? MPI_Irecv(message.packet.data(), count, MPI_BYTE, message.peer, 0,
                                           comm->channel, request)
                               : MPI_Issend(message.packet.data(), count, MPI_BYTE, message.peer, 0,
                                            comm->channel, request));
  }
}

bool Exchange::operator()() {
  if (comm->aborted) return true;
  if (comm->error != ncclSuccess) return false;
  int done = 0;
  const int status =
      MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE);
  if (status == MPI_SUCCESS && done == 0) return false;
  for (Message& message : messages) {
    if (status != MPI_SUCCESS || !message.packet.starts_with(message.label)) {
      fault("ranks disagree about a collective, which here is " + message.label);
    }
    message.packet.erase(0, message.label.size());
    if (message.incoming && !conclude) message.packet.copy(message.memory, message.bytes);
  }
  if (conclude) conclude(*this);
  return ended = true;
}

// Kernels of several communicators must start in the host's order. Either the library sees to that,
// or the caller lets each wait for the end of the one before.
cudaError_t start_in_order(const std::shared_ptr<Exchange>& exchange) {
  if (latest.started == nullptr) cudaEventCreateWithFlags(&latest.started, cudaEventDisableTiming);
  std::shared_ptr<Exchange> before = std::exchange(latest.exchange, exchange);
  if (keeps_launch_order()) {
    cudaStreamWaitEvent(exchange->stream, latest.started, 0);
    before = nullptr;
  }
  const cudaError_t status = enqueue(exchange->stream, [exchange, before] {
    if (settings().count_only || exchange->comm->aborted) return true;
    if (before && !before->ended && !before->comm->aborted) {
      fault("nothing orders the calls of two communicators, which can deadlock");
    }
    exchange->post();
    return true;
  });
  return status == cudaSuccess ? cudaEventRecord(latest.started, exchange->stream) : status;
}

ncclResult_t put_on_stream(Comm& comm) {
  const std::shared_ptr<Exchange> exchange = std::exchange(comm.unqueued, nullptr);
  if (!exchange) return ncclSuccess;
  if (start_in_order(exchange) != cudaSuccess) return ncclUnhandledCudaError;
  const auto place = comm.in_flight.insert(comm.in_flight.end(), exchange);
  const bool fails = comm.rank == 1 && exchanges++ == settings().nccl_fails_at;
  ++counters().collectives;
  const auto describe = [&] { return exchange->job(); };
  const cudaError_t status = run_or_count(exchange->stream, describe, [&comm, place, fails] {
    if (fails) comm.error = ncclSystemError;
    if (!(**place)()) return false;
    if (!comm.aborted) comm.in_flight.erase(place);
    return true;
  });
  note_collective(exchange->stream);
  if (settings().count_only) comm.in_flight.erase(place);
  return status == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

Comm& comm_of(ncclComm_t handle) {
  Comm& comm = *reinterpret_cast<Comm*>(handle);
  if (comm.aborted) fault("an aborted communicator was used");
  return comm;
}

ncclResult_t submit(Exchange exchange) {
  Comm& comm = *exchange.comm;
  if (comm.busy_for > 0) return reject(ncclInvalidUsage, "the last call is still in progress");
  comm.unqueued = std::make_shared<Exchange>(std::move(exchange));
  if (comm.blocking) return put_on_stream(comm);
  comm.busy_for = 2;
  return ncclInProgress;
}

ncclResult_t async_error(ncclComm_t handle, ncclResult_t* state) {
  Comm& comm = comm_of(handle);
  const bool is_due = comm.busy_for == 1;
  if (comm.busy_for > 0) --comm.busy_for;
  if (is_due) {
    if (const ncclResult_t status = put_on_stream(comm); status != ncclSuccess) comm.error = status;
  }
  *state = comm.busy_for > 0 ? ncclInProgress : comm.error;
  return ncclSuccess;
}

ncclResult_t unique_id(ncclUniqueId* id) {
  *id = {};
  fmt::format_to(id->internal, "id {} of process {}", comms.size(), getpid());
  return ncclSuccess;
}

// Every rank of the job must call it at once, each for its own communicator.
ncclResult_t init(ncclComm_t* handle, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  struct Member {
    ncclUniqueId id;
    int device;
    size_t host;
  } const own{id, current_device(), std::hash<std::string_view>()(variable_text("NCCL_HOSTID"))};
  int job_size = 0;
  check_mpi(MPI_Comm_size(MPI_COMM_WORLD, &job_size));
  std::vector<Member> members(job_size);
  check_mpi(MPI_Allgather(&own, sizeof own, MPI_BYTE, members.data(), sizeof own, MPI_BYTE,
                          MPI_COMM_WORLD));
  const auto is_peer = [&](const Member& other) {
    return std::memcmp(&other.id, &id, sizeof id) == 0;
  };
  if (id.internal[0] == 0 || std::ranges::count_if(members, is_peer) != size) {
    fault("ranks were given different ids");
  }
  Comm& comm = comms.emplace_back();
  const auto first_peer =
      static_cast<int>(std::ranges::find_if(members, is_peer) - members.begin());
  check_mpi(MPI_Comm_split(MPI_COMM_WORLD, first_peer, rank, &comm.channel));
  check_mpi(MPI_Comm_rank(comm.channel, &comm.rank));
  comm.size = size;
  if (comm.rank != rank) return reject(ncclInvalidArgument, "a wrong rank");
  const auto on_this_gpu = [&](const Member& other) {
    return is_peer(other) && other.device == own.device && other.host == own.host;
  };
  if (std::ranges::count_if(members, on_this_gpu) > 1) {
    return reject(ncclInvalidUsage, "two ranks use one GPU");
  }
  comm.blocking = config->blocking != 0;
  comm.busy_for = comm.blocking ? 0 : 2;
  *handle = reinterpret_cast<ncclComm_t>(&comm);
  return comm.blocking ? ncclSuccess : ncclInProgress;
}

ncclResult_t abort_comm(ncclComm_t handle) {
  Comm& comm = comm_of(handle);
  if (!comm.in_flight.empty() && std::uncaught_exceptions() == 0) {
    fault("a job that is not failing abandoned a collective, which other ranks may be in");
  }
  comm.aborted = true;
  return ncclSuccess;
}

size_t bytes_of(size_t count, ncclDataType_t type) {
  if (type != ncclUint8 && type != ncclFloat32 && type != ncclInt64) fault("an unmodelled type");
  return count * (type == ncclUint8 ? 1 : type == ncclFloat32 ? 4 : 8);
}

bool on_device(const void* memory, size_t bytes) {
  return kind_of(memory, bytes) == Memory::device;
}

// `part` may lie apart from `whole`, or be this rank's own part of it.
bool is_valid_pair(const Comm& comm, const void* part, size_t bytes, const void* whole,
                   size_t whole_bytes) {
  const size_t own_offset = whole_bytes == bytes ? 0 : comm.rank * bytes;
  const bool overlaps = lies_in(part, 1, whole, whole_bytes) || lies_in(whole, 1, part, bytes);
  return group_depth == 0 && on_device(part, bytes) && on_device(whole, whole_bytes) &&
         (!overlaps || part == static_cast<const char*>(whole) + own_offset);
}

// Every rank sends to every rank, itself too. A step of 0 uses the same memory for all.
Exchange everyone(Comm& comm, cudaStream_t stream, const std::string& label, size_t bytes,
                  const void* send, size_t send_step, void* receive, size_t receive_step) {
  Exchange exchange{&comm, stream};
  for (int peer = 0; peer < comm.size; ++peer) {
    char* from = static_cast<char*>(const_cast<void*>(send)) + peer * send_step;
    char* to = static_cast<char*>(receive) + peer * receive_step;
    exchange.messages.push_back({peer, label, from, bytes, false});
    exchange.messages.push_back({peer, label, to, bytes, true});
  }
  return exchange;
}

// From the last rank to the first: NCCL promises no order.
template <typename T>
void store_sum(Exchange& exchange) {
  const Message& last = exchange.messages.back();
  std::vector<T> sums(last.bytes / sizeof(T));
  std::vector<T> terms(sums.size());
  std::for_each(exchange.messages.rbegin(), exchange.messages.rend(), [&](const Message& message) {
    if (!message.incoming) return;
    std::memcpy(terms.data(), message.packet.data(), message.bytes);
    std::transform(sums.begin(), sums.end(), terms.begin(), sums.begin(), std::plus<>());
  });
  std::memcpy(last.memory, sums.data(), last.bytes);
}

ncclResult_t bad_buffers() {
  return reject(ncclInvalidArgument, "a collective's buffers overlap or are not device memory");
}

ncclResult_t all_gather(const void* send, void* receive, size_t count, ncclDataType_t type,
                        ncclComm_t handle, cudaStream_t stream) {
  Comm& comm = comm_of(handle);
  const size_t bytes = bytes_of(count, type);
  if (!is_valid_pair(comm, send, bytes, receive, bytes * comm.size)) return bad_buffers();
  return submit(everyone(comm, stream, fmt::format("[all-gather of {}]", bytes), bytes, send, 0,
                         receive, bytes));
}

template <bool kScatters>
ncclResult_t reduce(const void* send, void* receive, size_t count, ncclDataType_t type,
                    ncclRedOp_t op, ncclComm_t handle, cudaStream_t stream) {
  if (op != ncclSum || type == ncclUint8) fault("an unmodelled reduction");
  Comm& comm = comm_of(handle);
  const size_t bytes = bytes_of(count, type);
  if (!is_valid_pair(comm, receive, bytes, send, kScatters ? bytes * comm.size : bytes)) {
    return bad_buffers();
  }
  const std::string label =
      fmt::format("[{} of {} in {}]", kScatters ? "reduce-scatter" : "all-reduce", count, bytes);
  Exchange exchange = everyone(comm, stream, label, bytes, send, kScatters ? bytes : 0, receive, 0);
  exchange.conclude = type == ncclFloat32 ? store_sum<float> : store_sum<uint64_t>;
  return submit(std::move(exchange));
}

ncclResult_t group_start() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t group_end() {
  if (group_depth == 0) return reject(ncclInvalidUsage, "no group is open");
  if (--group_depth > 0 || group.comm == nullptr) return ncclSuccess;
  return submit(std::exchange(group, {}));
}

// Outside a group each is an exchange of its own, so two that need each other hang, as in NCCL.
template <typename Pointer>
ncclResult_t send_or_receive(Pointer memory, size_t count, ncclDataType_t type, int peer,
                             ncclComm_t handle, cudaStream_t stream) {
  Comm& comm = comm_of(handle);
  const size_t bytes = bytes_of(count, type);
  if (peer < 0 || peer >= comm.size || !on_device(memory, bytes)) return bad_buffers();
  if (group.comm != nullptr && (group.comm != &comm || group.stream != stream)) {
    fault("a group over several communicators or streams is not modelled");
  }
  group_start();
  group.comm = &comm;
  group.stream = stream;
  group.messages.push_back({peer, fmt::format("[send of {}]", bytes),
                            const_cast<char*>(static_cast<const char*>(memory)), bytes,
                            std::is_same_v<Pointer, void*>});
  return group_end();
}

const char* error_text(ncclResult_t status) {
  return status == ncclSystemError ? "unhandled system error" : "invalid usage";
}

ncclResult_t get_version(int* version) {
  *version = library_version();
  return ncclSuccess;
}

const char* last_error(ncclComm_t) { return "The emulator said so"; }

}  // namespace

Exports nccl_exports() {
  return {LOCKSTEP_EXPORT(ncclAllGather, all_gather),
          LOCKSTEP_EXPORT(ncclAllReduce, reduce<false>),
          LOCKSTEP_EXPORT(ncclCommAbort, abort_comm),
          LOCKSTEP_EXPORT(ncclCommGetAsyncError, async_error),
          LOCKSTEP_EXPORT(ncclCommInitRankConfig, init),
          LOCKSTEP_EXPORT(ncclGetErrorString, error_text),
          LOCKSTEP_EXPORT(ncclGetLastError, last_error),
          LOCKSTEP_EXPORT(ncclGetUniqueId, unique_id),
          LOCKSTEP_EXPORT(ncclGetVersion, get_version),
          LOCKSTEP_EXPORT(ncclGroupEnd, group_end),
          LOCKSTEP_EXPORT(ncclGroupStart, group_start),
          LOCKSTEP_EXPORT(ncclRecv, send_or_receive<void*>),
          LOCKSTEP_EXPORT(ncclReduceScatter, reduce<true>),
          LOCKSTEP_EXPORT(ncclSend, send_or_receive<const void*>)};
}

}  // namespace lockstep::emulator
