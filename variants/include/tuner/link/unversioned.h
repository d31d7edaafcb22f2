// The source of a stand-in library, which a binary is linked against and never loads.
//
// glibc 2.28 has all of these functions, but later releases gave them new symbol versions, mostly when libpthread,
// libdl and librt were merged into libc. The linker finds them here first, so it records no version, and any glibc
// supplies them. The loader then picks the oldest version, so list a function only if that one has today's parameters.
#define FUNCTION(name) ".globl " #name "\n.type " #name ", %function\n" #name ": ret\n"
#define GET_AND_SET(object, property) FUNCTION(object##_get##property) FUNCTION(object##_set##property)
#define INIT_AND_DESTROY(object) FUNCTION(object##_init) FUNCTION(object##_destroy)
#define DOUBLE_AND_FLOAT(name) FUNCTION(name) FUNCTION(name##f)

// clang-format off
__asm__(".text\n"
  FUNCTION(dlopen) FUNCTION(dlmopen) FUNCTION(dlclose) FUNCTION(dlsym) FUNCTION(dlvsym) FUNCTION(dlerror)
  FUNCTION(dladdr) FUNCTION(dladdr1) FUNCTION(dlinfo)

  FUNCTION(shm_open) FUNCTION(shm_unlink)
  INIT_AND_DESTROY(sem) FUNCTION(sem_open) FUNCTION(sem_close) FUNCTION(sem_unlink) FUNCTION(sem_getvalue)
  FUNCTION(sem_post) FUNCTION(sem_wait) FUNCTION(sem_trywait) FUNCTION(sem_timedwait)

  FUNCTION(pthread_create) FUNCTION(pthread_join) FUNCTION(pthread_tryjoin_np) FUNCTION(pthread_timedjoin_np)
  FUNCTION(pthread_detach) FUNCTION(pthread_cancel) FUNCTION(pthread_testcancel) FUNCTION(pthread_kill)
  FUNCTION(pthread_once) FUNCTION(pthread_sigmask) FUNCTION(pthread_getattr_np) FUNCTION(pthread_getcpuclockid)
  FUNCTION(pthread_key_create) FUNCTION(__pthread_key_create) FUNCTION(pthread_key_delete)
  GET_AND_SET(pthread, specific) GET_AND_SET(pthread, affinity_np) GET_AND_SET(pthread, name_np)
  GET_AND_SET(pthread_attr, affinity_np) GET_AND_SET(pthread_attr, guardsize)
  GET_AND_SET(pthread_attr, stack) GET_AND_SET(pthread_attr, stacksize)

  FUNCTION(pthread_mutex_trylock) FUNCTION(pthread_mutex_timedlock) FUNCTION(pthread_mutex_consistent)
  INIT_AND_DESTROY(pthread_mutexattr) GET_AND_SET(pthread_mutexattr, type) GET_AND_SET(pthread_mutexattr, pshared)
  GET_AND_SET(pthread_mutexattr, protocol) GET_AND_SET(pthread_mutexattr, robust)
  GET_AND_SET(pthread_condattr, clock) GET_AND_SET(pthread_condattr, pshared)
  INIT_AND_DESTROY(pthread_rwlock) FUNCTION(pthread_rwlock_unlock)
  FUNCTION(pthread_rwlock_rdlock) FUNCTION(pthread_rwlock_tryrdlock) FUNCTION(pthread_rwlock_timedrdlock)
  FUNCTION(pthread_rwlock_wrlock) FUNCTION(pthread_rwlock_trywrlock) FUNCTION(pthread_rwlock_timedwrlock)
  INIT_AND_DESTROY(pthread_rwlockattr) GET_AND_SET(pthread_rwlockattr, pshared) GET_AND_SET(pthread_rwlockattr, kind_np)
  INIT_AND_DESTROY(pthread_spin) FUNCTION(pthread_spin_lock) FUNCTION(pthread_spin_trylock) FUNCTION(pthread_spin_unlock)
  INIT_AND_DESTROY(pthread_barrier) FUNCTION(pthread_barrier_wait)
  INIT_AND_DESTROY(pthread_barrierattr) GET_AND_SET(pthread_barrierattr, pshared)

  FUNCTION(thrd_create) FUNCTION(thrd_join) FUNCTION(thrd_detach) FUNCTION(thrd_exit) FUNCTION(call_once)
  INIT_AND_DESTROY(mtx) FUNCTION(mtx_lock) FUNCTION(mtx_trylock) FUNCTION(mtx_timedlock) FUNCTION(mtx_unlock)
  INIT_AND_DESTROY(cnd) FUNCTION(cnd_wait) FUNCTION(cnd_timedwait) FUNCTION(cnd_signal) FUNCTION(cnd_broadcast)
  FUNCTION(tss_create) FUNCTION(tss_delete) FUNCTION(tss_get) FUNCTION(tss_set)

  // glibc gives a function of libm a new version when it drops that function's System V error handling. These still have
  // it in glibc 2.39. Those that had lost it by then are in stand_ins.h, or else have a version from before 2.28.
  DOUBLE_AND_FLOAT(acos) DOUBLE_AND_FLOAT(asin) DOUBLE_AND_FLOAT(atan2) DOUBLE_AND_FLOAT(acosh) DOUBLE_AND_FLOAT(atanh)
  DOUBLE_AND_FLOAT(cosh) DOUBLE_AND_FLOAT(sinh) DOUBLE_AND_FLOAT(log10) DOUBLE_AND_FLOAT(sqrt) DOUBLE_AND_FLOAT(remainder)
  DOUBLE_AND_FLOAT(tgamma) DOUBLE_AND_FLOAT(j0) DOUBLE_AND_FLOAT(j1) DOUBLE_AND_FLOAT(jn)
  DOUBLE_AND_FLOAT(y0) DOUBLE_AND_FLOAT(y1) DOUBLE_AND_FLOAT(yn));
// clang-format on
