// Repeats Python's decisions: a call whose key has a route is launched, or passed to torch, without Python.
//
// Calls come in two ways: from torch's dispatcher to a hook, and from a method of Dispatch to `repeat`. Any call that
// has no route, or whose route cannot finish it, goes to the Python that would have served it without this module.
#include <array>
#include <atomic>
#include <string>

#include "cache.h"
#include "operator_times.h"
#include "peak.h"
#include "reading.h"

namespace tuner {
namespace {

// Our kernel for one operator and dispatch key.
struct Hook {
  std::string kinds;  // of the arguments: T for a tensor, b for a bool, n for a number and s for a string, or else None
  bool for_gradients;    // whether calls that need no gradient go straight to torch
  bool skips_autograd;   // whether it is at an Autograd key, and its routes may hold kernels
  bool is_product;       // whether decisions depend on the precision that the program allows
  torch::Kernel python;  // decides
  torch::Kernel torch;   // was there before
  void* library;
  std::vector<double> defaults;  // only for a user's op: of each argument, or NaN unless that is a number
  bool is_atens;
};

constexpr int kMostHooks = 256;
Hook* const hooks = new Hook[kMostHooks]();
std::atomic<int64_t> patched_cache;  // 0 while no patch is open

// The order of `Route.objects`.
enum { kHear, kFunction, kWrap, kEnter, kLeave, kFailed };
constexpr int kBypass = 1;  // as in __init__.py
PyObject *patched_router, *tensor_type, *parameter_type, *forward_ad, *level_name, *cache_name, *mark_written;

// Lets other threads run, if this one holds the GIL.
class WithoutGil {
 public:
  ~WithoutGil() noexcept(false) {  // while Python exits, taking the GIL unwinds the thread
    if (thread_) PyEval_RestoreThread(thread_);
  }

 private:
  // PyGILState_Check would always say yes in a process that has had a subinterpreter.
  static bool is_held() {
    const PyThreadState* current = _PyThreadState_UncheckedGet();
    return current && current == PyGILState_GetThisThreadState();
  }

  PyThreadState* const thread_ = is_held() ? PyEval_SaveThread() : nullptr;
};

// Calls one of a route's objects, which may be None. Returns false if that gives False or raises.
template <class... Objects>
bool notify(const Route& route, int object, Objects... arguments) {
  PyObject* function = PyTuple_GET_ITEM(route.objects, object);
  if (function == Py_None) return true;
  PyObject* result = PyObject_CallFunctionObjArgs(function, arguments..., nullptr);
  Py_XDECREF(result);
  return result && result != Py_False;
}

// Only a signal's handler can make this raise. A hook cannot pass that on, so the main thread is told to raise it.
bool notify_without_gil(const Route& route, int object, const long* argument = nullptr) {
  if (!Py_IsInitialized()) return false;
  const PyGILState_STATE state = PyGILState_Ensure();
  PyObject* number = argument ? PyLong_FromLong(*argument) : nullptr;
  const bool agrees = notify(route, object, number);
  Py_XDECREF(number);
  if (!agrees && PyErr_Occurred()) {
    static PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    Py_AddPendingCall([](void*) { return PyErr_Restore(type, error, traceback), -1; }, nullptr);
  }
  PyGILState_Release(state);
  return agrees;
}

void notify_recording(const Route& route) { notify_without_gil(route, kHear); }

// A user's kernel takes turns with its other calls. If it fails, Python is told, and does not run it again.
bool launch_at_hook(const Route& route, Values& values) {
  int status = 0;
  if (PyTuple_GET_ITEM(route.objects, kEnter) == Py_None) return launch(route, values, status);
  if (const long blocking = 0; !notify_without_gil(route, kEnter, &blocking)) return false;
  const bool is_done = launch(route, values, status);
  notify_without_gil(route, kLeave);
  if (const long failure = status) notify_without_gil(route, kFailed, &failure);
  return is_done;
}

// What else decides whether a user's op may stand in for the operator: see tuner/runtime/operators/replacing.py.
void add_surroundings(Key& key, const Hook& hook, const Values& values) {
  if (hook.defaults.empty()) return;
  key.add(torch::thread_keys()[0]), key.add(torch::thread_keys()[1]);
  for (int at = 0; at < values.count && at < int(hook.defaults.size()); ++at) {
    const torch::Handle x = values.at[at].tensor;
    key.add(x ? torch::has_tangent(x) : values.at[at].real == hook.defaults[at]);
  }
}

// Each result takes over a reference, from the argument that it is or from the values.
void replace_arguments(const Route& route, Values& values, const std::string& kinds, torch::Stack& stack) {
  const int arguments = kinds.size();
  const size_t first = stack.size() - arguments;
  torch::Value results[kMostValues];
  int count = 0;
  for (int64_t index : route.results) {
    torch::TensorImpl* tensor = index < arguments ? stack[first + index].tensor : values.owned[index].give();
    results[count++] = {{tensor}, torch::kTensor};
    if (index < arguments) stack[first + index].tag = torch::kNone;
  }
  for (int index = 0; index < arguments; ++index) {
    const torch::Value& x = stack[first + index];
    if (x.tag == torch::kTensor || kinds[index] == 's') torch::release_value(new torch::Value(x));
  }
  stack.resize(first + count);
  std::copy_n(results, count, stack.begin() + first);
}

bool add_argument(Key& key, char kind, const torch::Value& x, Values& values) {
  if (x.tag == torch::kNone) return key.add_value('n', {}, values);
  if (kind == 'T') return key.add_tensor(&x.tensor, values);
  if (kind == 's') return key.add_text(x.text->start, x.text->size, values);
  if (kind == 'b') return key.add_flag(x.flag, values);
  if (x.tag == torch::kDouble) return key.add_number('f', 0, x.real, values);
  return x.tag == torch::kInt && key.add_number('i', x.integer, x.integer, values);
}

// Whether a mode, a transform or forward-mode autograd has yet to see the call. No key shows that.
bool is_watched(uint64_t keys, const torch::Value* arguments, int count) {
  const auto is_dual = [](const torch::Value& x) { return x.tag == torch::kTensor && torch::has_tangent(&x.tensor); };
  return keys & unusual_keys || std::any_of(arguments, arguments + count, is_dual);
}

void serve(int site, const void* op, uint64_t keys, torch::Stack* stack) {
  const WithoutGil without_gil;  // it is held if Python calls a kernel that torch.library.get_kernel gave it
  const Hook& hook = hooks[site];
  const auto pass_to = [&](const torch::Kernel& kernel) { kernel.boxed(kernel.functor, op, keys, stack); };
  const int count = hook.kinds.size();
  const torch::Value* arguments = stack->data() + stack->size() - count;
  const int64_t cache = patched_cache.load(std::memory_order_relaxed);
  bool matters = !hook.for_gradients;
  for (int at = 0; at < count && !matters; ++at) {
    matters = arguments[at].tag == torch::kTensor && Key::needs_gradient(&arguments[at].tensor);
  }
  if (!cache || !matters || thread_flags & kBypass) return pass_to(hook.torch);
  if (hook.skips_autograd && is_watched(keys, arguments, count)) return pass_to(hook.python);

  Key key(cache, site);
  Values values;
  const bool is_users = !hook.defaults.empty();
  for (int at = 0; at < count; ++at) {
    if (!add_argument(key, hook.kinds[at], arguments[at], values)) {
      // No product or user's op takes what no key can hold, such as a conjugated view or a complex number.
      return pass_to(hook.is_product || is_users ? hook.torch : hook.python);
    }
    // torch wraps the number of `x * 2` in such a tensor. Python would get the bare number, and could not pass it on.
    if (int64_t rank; is_users && hook.is_atens && values.at[at].tensor) {
      if (torch::get_dim(values.at[at].tensor, &rank) || rank == 0) return pass_to(hook.torch);
    }
  }
  if (hook.is_product) key.add_product_precision();
  add_surroundings(key, hook, values);
  if (const auto route = Cache::get().find(key); route && applies(*route, values)) {
    const Running running(*route);
    if (!route->run || launch_at_hook(*route, values)) {
      for (size_t at = 0; hook.skips_autograd && at < route->written.size(); ++at) {
        torch::mark_written(values.at[route->written[at]].tensor);
      }
      route->run ? replace_arguments(*route, values, hook.kinds, *stack) : pass_to(hook.torch);
      if (running.count()) notify_recording(*route);
      return;
    }
    Cache::get().erase(key);  // so a call that fails every time runs its kernel once, and not twice
  }
  pass_to(hook.python);
}

template <int... kSites>
constexpr std::array<torch::Boxed*, kMostHooks> entries(std::integer_sequence<int, kSites...>) {
  return {[](void*, const void* op, uint64_t keys, torch::Stack* stack) { serve(kSites, op, keys, stack); }...};
}

bool add_object(Key& key, PyObject* object, Values& values) {
  PyObject* type = reinterpret_cast<PyObject*>(Py_TYPE(object));
  if (type == tensor_type || type == parameter_type) return key.add_tensor(torch::handle_of(object), values);
  if (PyBool_Check(object)) return key.add_flag(object == Py_True, values);
  if (PyFloat_CheckExact(object)) return key.add_number('f', 0, PyFloat_AS_DOUBLE(object), values);
  if (PyLong_CheckExact(object)) {
    int overflow;
    const int64_t integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    return !overflow && key.add_number('i', integer, integer, values);
  }
  if (PyTuple_CheckExact(object)) {
    key.add('('), key.add(PyTuple_GET_SIZE(object));
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(object); ++at) {
      PyObject* item = PyTuple_GET_ITEM(object, at);
      if (PyTuple_Check(item) || !add_object(key, item, values)) return false;
    }
    return true;
  }
  if (PyUnicode_CheckExact(object) && PyUnicode_IS_COMPACT_ASCII(object)) {
    return key.add_text(static_cast<const char*>(PyUnicode_DATA(object)), PyUnicode_GET_LENGTH(object), values);
  }
  if (PyUnicode_CheckExact(object))
    key.add('h'), key.add(PyObject_Hash(object));  // such a key is found only by `repeat`
  return (object == Py_None || PyUnicode_CheckExact(object)) && key.add_value('n', {}, values);
}

// Adds a method's arguments, and the state of the thread that torch's dispatcher would have acted on.
bool add_call(Key& key, PyObject* const* arguments, Py_ssize_t count, PyObject* names, Values& values) {
  PyObject* level = PyDict_GetItem(forward_ad, level_name);
  key.add(torch::thread_keys()[0]), key.add(torch::thread_keys()[1]);
  key.add(torch::in_function_mode()), key.add(level ? PyObject_Hash(level) : 0), key.add(count);
  for (Py_ssize_t at = 0; names && at < PyTuple_GET_SIZE(names); ++at, ++count) {
    key.add(PyObject_Hash(PyTuple_GET_ITEM(names, at)));
  }
  const auto add = [&](PyObject* each) { return add_object(key, each, values); };
  return std::all_of(arguments, arguments + count, add) && (key.add_product_precision(), true);
}

// `type` is None, or one of torch's named tuples.
PyObject* tuple_of(const Integers& indices, const Values& values, PyObject* type = Py_None) {
  PyObject* tuple =
      type == Py_None ? PyTuple_New(indices.size()) : PyStructSequence_New(reinterpret_cast<PyTypeObject*>(type));
  for (size_t at = 0; tuple && at < indices.size(); ++at) {
    PyObject* tensor = torch::to_python(values.at[indices[at]].tensor);
    if (tensor) PyTuple_SET_ITEM(tuple, at, tensor);
    if (!tensor) Py_CLEAR(tuple);
  }
  return tuple;
}

PyObject* call_with(PyObject* function, PyObject* owned) {
  PyObject* result = owned ? PyObject_CallOneArg(function, owned) : nullptr;
  Py_XDECREF(owned);
  return result;
}

// Returns null with no error set if Python must serve the call.
PyObject* launch_from_python(const Route& route, const Key& key, Values& values) {
  if (!notify(route, kEnter, Py_False)) return nullptr;
  int status = 0;
  PyThreadState* thread = PyEval_SaveThread();
  const bool is_done = launch(route, values, status);
  PyEval_RestoreThread(thread);
  if (!notify(route, kLeave)) return nullptr;
  if (!is_done) {
    Cache::get().erase(key);
    if (PyObject* failed = PyTuple_GET_ITEM(route.objects, kFailed); status && failed != Py_None) {
      Py_XDECREF(call_with(failed, PyLong_FromLong(status)));
    }
    return nullptr;
  }
  if (!route.written.empty()) {
    PyObject* marked = call_with(mark_written, tuple_of(route.written, values));
    if (!marked) return nullptr;
    Py_DECREF(marked);
  }
  PyObject* wrap = PyTuple_GET_ITEM(route.objects, kWrap);
  if (wrap != Py_None) return tuple_of(route.results, values, wrap);
  if (route.results.size() == 1) return torch::to_python(values.at[route.results[0]].tensor);
  return route.results.empty() ? Py_NewRef(Py_None) : tuple_of(route.results, values);
}

int64_t cache_of(PyObject* router) {
  PyObject* cache = router && router != Py_None ? PyObject_GetAttr(router, cache_name) : nullptr;
  const int64_t number = cache ? PyLong_AsLongLong(cache) : 0;
  Py_XDECREF(cache);
  return number;
}

// The module's functions, which _routes.pyi describes.

PyObject* repeat(PyObject*, PyObject* const* given, Py_ssize_t count, PyObject* names) {
  if (count < 2) return PyErr_Format(PyExc_TypeError, "repeat takes a method and a router");
  Key key(cache_of(given[1]), reinterpret_cast<intptr_t>(given[0]));
  Values values;
  const bool has_key = add_call(key, given + 2, count - 2, names, values);
  if (const auto route = has_key ? Cache::get().find(key) : nullptr; route && applies(*route, values)) {
    const Running running(*route);
    PyObject* function = PyTuple_GET_ITEM(route->objects, kFunction);
    if (PyObject* result = route->run ? launch_from_python(*route, key, values)
                                      : PyObject_Vectorcall(function, given + 2, count - 2, names)) {
      if (running.count()) notify_recording(*route);
      return result;
    }
  }
  return PyErr_Occurred() ? nullptr : PyObject_Vectorcall(given[0], given + 1, count - 1, names);
}

PyObject* packed(const Key& key, bool has_key) {
  if (PyErr_Occurred()) return nullptr;
  if (!has_key || !key.is_whole()) Py_RETURN_NONE;
  const char* bytes = reinterpret_cast<const char*>(key.begin());
  return Py_BuildValue("Ky#", key.hash(), bytes, (key.end() - key.begin()) * sizeof(int64_t));
}

PyObject* key_of_call(PyObject*, PyObject* const* given, Py_ssize_t count, PyObject* names) {
  if (count < 2) return PyErr_Format(PyExc_TypeError, "key_of_call takes a method and a router");
  Key key(cache_of(given[1]), reinterpret_cast<intptr_t>(given[0]));
  Values values;
  return packed(key, add_call(key, given + 2, count - 2, names, values));
}

PyObject* key_at_hook(PyObject*, PyObject* given) {
  long long site, cache;
  PyObject* arguments;
  if (!PyArg_ParseTuple(given, "LLO!", &site, &cache, &PyTuple_Type, &arguments)) return nullptr;
  Key key(cache, site);
  Values values;
  PyObject** first = PySequence_Fast_ITEMS(arguments);
  const auto add = [&](PyObject* each) { return add_object(key, each, values); };
  const bool has_key = std::all_of(first, first + PyTuple_GET_SIZE(arguments), add);
  if (hooks[site].is_product) key.add_product_precision();
  add_surroundings(key, hooks[site], values);
  return packed(key, has_key);
}

PyObject* remember(PyObject*, PyObject* given) {
  uint64_t hash;
  const auto route = std::make_shared<Route>();
  if (!read_route(given, hash, *route)) return nullptr;
  Cache::get().insert(hash, route);
  Py_RETURN_NONE;
}

PyObject* forget(PyObject*, PyObject* cache) {
  patched_cache = cache_of(patched_router);
  Cache::get().erase_all_of(PyLong_AsLongLong(cache));
  Py_RETURN_NONE;
}

PyObject* count_routes(PyObject*, PyObject*) { return PyLong_FromSize_t(Cache::get().size()); }

PyObject* set_patched(PyObject*, PyObject* router) {
  patched_cache = cache_of(router);
  Py_XSETREF(patched_router, Py_NewRef(router));
  Py_RETURN_NONE;
}

PyObject* dtype_code(PyObject*, PyObject* tensor) {
  int32_t code;
  torch::get_dtype(torch::handle_of(tensor), &code);
  return PyLong_FromLong(code);
}

PyObject* flags_address(PyObject*, PyObject*) { return PyLong_FromVoidPtr(&thread_flags); }

PyObject* hook(PyObject*, PyObject* given) {
  int site, for_gradients, is_product;
  const char *space, *name, *key, *kinds;
  const torch::Kernel *python, *torch;
  const double* defaults;
  Py_ssize_t defaults_bytes;
  if (!PyArg_ParseTuple(given, "issssppKKy#", &site, &space, &name, &key, &kinds, &for_gradients, &is_product, &python,
                        &torch, &defaults, &defaults_bytes))
    return nullptr;
  if (site < 0 || site >= kMostHooks) return PyErr_Format(PyExc_ValueError, "there is no hook %d", site);
  Hook& hook = hooks[site];
  hook = {kinds,
          for_gradients != 0,
          !for_gradients && !strncmp(key, "Autograd", 8),
          is_product != 0,
          {python->functor, python->boxed, {}},
          {torch->functor, torch->boxed, {}},
          nullptr,
          {defaults, defaults + defaults_bytes / sizeof(double)},
          !strcmp(space, "aten")};
  torch::Kernel kernel = {nullptr, entries(std::make_integer_sequence<int, kMostHooks>()) [site], {}};
  torch::Function function;
  void* no_schema = nullptr;
  if (torch::open_library(space, key, "tuner", 0, &hook.library))
    return PyErr_Format(PyExc_ValueError, "no key %s", key);
  torch::make_function(&function, &kernel, {}, &no_schema);
  torch::add_kernel(hook.library, name, &function, 0);
  torch::destroy_function(&function);
  Py_RETURN_NONE;
}

PyObject* unhook(PyObject*, PyObject* site) {
  torch::close_library(std::exchange(hooks[PyLong_AsLong(site)].library, nullptr));
  Py_RETURN_NONE;
}

PyObject* time_operators(PyObject*, PyObject* ours) {
  const char* names = PyUnicode_AsUTF8(ours);
  if (!names) return nullptr;
  operator_times::ours = std::string(" ") + names + " ";
  torch::add_observer({operator_times::enter, operator_times::leave});
  Py_RETURN_NONE;
}

PyObject* take_operator_times(PyObject*, PyObject*) {
  PyObject* times = PyList_New(0);
  for (auto& entry : operator_times::entries) {
    const long long calls = entry.calls.exchange(0), nanoseconds = entry.nanoseconds.exchange(0);
    if (!times || !calls || entry.is_ours) continue;
    PyObject* item = Py_BuildValue("yLL", entry.name, calls, nanoseconds);
    if (!item || PyList_Append(times, item)) Py_CLEAR(times);
    Py_XDECREF(item);
  }
  return Py_BuildValue("NL", times, static_cast<long long>(operator_times::observed.exchange(0)));
}

PyObject* multiply_add(PyObject*, PyObject* given) {
  int threads;
  long long rounds;
  return PyArg_ParseTuple(given, "iL", &threads, &rounds) ? PyLong_FromLongLong(peak::on_cores(threads, rounds))
                                                          : nullptr;
}

PyObject* start(PyObject*, PyObject* given) {
  void* library;
  if (!PyArg_ParseTuple(given, "KnKOOO!UO", &library, &torch::keys_offset, &unusual_keys, &tensor_type, &parameter_type,
                        &PyDict_Type, &forward_ad, &level_name, &mark_written)) {
    return nullptr;
  }
  Py_INCREF(given);  // the globals borrow from it
  cache_name = PyUnicode_InternFromString("cache");
  Cache::get();
  const char* missing = torch::load(library);
  return missing ? PyErr_Format(PyExc_AttributeError, "torch has no %s", missing) : Py_NewRef(Py_None);
}

#define TUNER_METHOD(name, flags) \
  {#name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(name)), flags, nullptr}
PyMethodDef methods[] = {
    TUNER_METHOD(start, METH_VARARGS),
    TUNER_METHOD(repeat, METH_FASTCALL | METH_KEYWORDS),
    TUNER_METHOD(key_of_call, METH_FASTCALL | METH_KEYWORDS),
    TUNER_METHOD(key_at_hook, METH_VARARGS),
    TUNER_METHOD(remember, METH_VARARGS),
    TUNER_METHOD(forget, METH_O),
    TUNER_METHOD(count_routes, METH_NOARGS),
    TUNER_METHOD(set_patched, METH_O),
    TUNER_METHOD(dtype_code, METH_O),
    TUNER_METHOD(flags_address, METH_NOARGS),
    TUNER_METHOD(hook, METH_VARARGS),
    TUNER_METHOD(unhook, METH_O),
    TUNER_METHOD(multiply_add, METH_VARARGS),
    TUNER_METHOD(time_operators, METH_O),
    TUNER_METHOD(take_operator_times, METH_NOARGS),
    {},
};
PyModuleDef module = {PyModuleDef_HEAD_INIT, "_routes", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace tuner

PyMODINIT_FUNC PyInit__routes() {
  PyObject* module = PyModule_Create(&tuner::module);
  if (module && (PyModule_AddIntConstant(module, "SOURCES", TUNER_SOURCES) ||
                 PyModule_AddIntConstant(module, "MOST_HOOKS", tuner::kMostHooks)))
    Py_CLEAR(module);
  return module;
}
