// Reads the tuples in which Python states a route. Each function returns 0 if it has raised, as PyArg_ParseTuple does.
#pragma once
#include "route.h"

namespace tuner {

inline int read(PyObject* object, int64_t* x) { return (*x = PyLong_AsLongLong(object)) != -1 || !PyErr_Occurred(); }
inline int read(PyObject* object, Layout* layout);
inline int read(PyObject* object, Copy* copy);

template <class T>
int read_all(PyObject* object, std::vector<T>* all) {
  PyObject* items = PySequence_Fast(object, "a route holds lists and tuples");
  if (!items) return 0;
  all->resize(PySequence_Fast_GET_SIZE(items));
  size_t done = 0;
  while (done < all->size() && read(PySequence_Fast_GET_ITEM(items, done), &(*all)[done])) ++done;
  Py_DECREF(items);
  return done == all->size();
}
constexpr auto integers = read_all<int64_t>;

inline int read(PyObject* object, Layout* x) {
  return PyArg_ParseTuple(object, "O&O&i", integers, &x->sizes, integers, &x->strides, &x->dtype);
}

inline int read(PyObject* object, Copy* x) {
  PyObject* view;
  return PyArg_ParseTuple(object, "LLO", &x->target, &x->source, &view) && read(view, &x->view);
}

// The arguments are those of `remember`.
inline int read_route(PyObject* given, uint64_t& hash, Route& x) {
  const int64_t* words;
  Py_ssize_t bytes;
  PyObject *objects, *counting, *kernel, *alarm;
  if (!PyArg_ParseTuple(given, "(Ky#)O!iOO", &hash, &words, &bytes, &PyTuple_Type, &objects, &x.flags, &counting,
                        &kernel)) {
    return 0;
  }
  x.key.assign(words, words + bytes / sizeof(int64_t));
  x.objects = Py_NewRef(objects);
  if (counting != Py_None &&
      !PyArg_ParseTuple(counting, "O&Kii", integers, &x.tallies, &x.due_ns, &x.first_timed, &x.timed_every)) {
    return 0;
  }
  if (kernel == Py_None) return 1;
  return PyArg_ParseTuple(kernel, "KO&O&iLiiiO&O&O&O&O&O&O&O&O&O&O", &x.run, integers, &x.dims, integers, &x.strides,
                          &x.threads, &x.workspace_bytes, &x.device_type, &x.gpu, &x.alignment, read_all<Layout>,
                          &x.allocated, integers, &x.buffers, integers, &x.reals, integers, &x.zeroed, integers,
                          &x.written, integers, &x.apart, integers, &x.extents, read_all<Copy>, &x.resized,
                          read_all<Copy>, &x.copies, integers, &x.results, &alarm) &&
         (alarm == Py_None || PyArg_ParseTuple(alarm, "LLLii", &x.alarm.value, &x.alarm.count, &x.alarm.stride,
                                               &x.alarm.dtype, &x.alarm.real_bytes));
}

}  // namespace tuner
