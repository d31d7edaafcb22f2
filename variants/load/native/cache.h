// The key of a call, and the routes that are remembered under such keys.
#pragma once
#include <pthread.h>

#include <mutex>
#include <random>
#include <unordered_map>

#include "route.h"

namespace tuner {

inline uint64_t unusual_keys;  // a tensor with any of these dispatch keys may have no strides or no memory

// All that a decision may depend on, but for addresses and the values of numbers.
class Key {
 public:
  Key(int64_t cache, int64_t site) {
    uint32_t threads;
    torch::get_threads(&threads);
    add(cache), add(site), add(int64_t{threads} << 8 | thread_flags);
  }

  void add(int64_t word) {
    if (count_ < kMostWords) words_[count_++] = word;
    hash_ = (hash_ ^ word ^ hash_ >> 32) * 0x9e3779b97f4a7c15;
  }

  // Each argument starts with a letter for its kind, so no two lists of arguments give the same words.
  bool add_value(char kind, Value value, Values& values) {
    add(kind);
    if (values.count == kMostValues) return false;
    values.at[values.count++] = value;
    return true;
  }

  bool add_flag(bool flag, Values& values) {
    return add_value(flag ? '1' : '0', {nullptr, nullptr, flag, 1.0 * flag}, values);
  }

  bool add_text(const char* start, size_t size, Values& values) {
    add('s'), add(size);
    for (size_t at = 0; at < size; at += sizeof(int64_t)) {
      int64_t word = 0;
      memcpy(&word, start + at, std::min(sizeof word, size - at));
      add(word);
    }
    return add_value('n', {}, values);
  }

  // Python may tell zero and extreme numbers from the others, as it does for `addmm`.
  bool add_number(char kind, int64_t integer, double real, Values& values) {
    add(real == 0 ? 'z' : 1e-30 < std::abs(real) && std::abs(real) < 1e30 ? 'm' : 'x');
    return add_value(kind, {nullptr, nullptr, integer, real}, values);
  }

  // Call this after the tensors. It costs some look-ups, so the hooks of other operators than products do without.
  void add_product_precision() { add(dtype_ == torch::kFloat32 ? torch::product_precision(device_ >= 0) : -1); }

  bool add_tensor(torch::Handle tensor, Values& values) {
    const uint64_t keys = torch::keys_of(tensor);
    int64_t rank, *sizes, *strides;
    int32_t dtype, device;
    void* data;
    if (!keys || keys & unusual_keys || torch::get_dim(tensor, &rank) || torch::get_sizes(tensor, &sizes) ||
        torch::get_strides(tensor, &strides) || torch::get_dtype(tensor, &dtype) ||
        torch::get_device_index(tensor, &device) || torch::get_data(tensor, &data) ||
        !add_value('T', {tensor, data, 0, 0}, values)) {
      return false;
    }
    int first_alias = 0;  // Python tells the arguments apart by their addresses
    while (!values.at[first_alias].tensor || values.at[first_alias].data != data) ++first_alias;
    dtype_ = dtype, device_ = device;
    add(keys);
    add(rank << 32 | (device & 0xff) << 24 | dtype << 16 | first_alias << 8 | needs_gradient(tensor));
    for (int64_t dim = 0; dim < rank; ++dim) add(sizes[dim]), add(strides[dim]);
    return true;
  }

  static bool needs_gradient(torch::Handle tensor) { return torch::requires_grad(*tensor) && torch::is_grad_enabled(); }

  bool is_whole() const { return count_ < kMostWords; }
  uint64_t hash() const { return hash_; }
  const int64_t* begin() const { return words_; }
  const int64_t* end() const { return words_ + count_; }

 private:
  static constexpr int kMostWords = 256;
  int64_t words_[kMostWords];
  int count_ = 0;
  int32_t dtype_ = -1, device_ = -1;  // of the latest tensor
  uint64_t hash_ = 0;
};

// Any thread may call `find`. The other functions need the GIL, and only they destroy routes.
class Cache {
 public:
  using Shared = std::shared_ptr<const Route>;
  static constexpr size_t kMostRoutes = 1 << 16;

  // It is never destroyed, because other threads may still be calling while the process exits.
  static Cache& get() {
    static Cache* cache = [] {
      const auto unlock = [] { get().mutex_.unlock(); };
      pthread_atfork([] { get().mutex_.lock(); }, unlock, unlock);
      return new Cache;
    }();
    return *cache;
  }

  Shared find(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto found = routes_.find(key.hash());
    if (found == routes_.end()) return nullptr;
    const Integers& words = found->second->key;
    return std::equal(words.begin(), words.end(), key.begin(), key.end()) ? found->second : nullptr;
  }

  // A full cache drops a route at random. Dropping the oldest would lose every route of a cycle that is just too long.
  void insert(uint64_t hash, Shared route) {
    {
      const std::lock_guard lock(mutex_);
      retire(routes_.find(hash));
      while (routes_.size() >= kMostRoutes) {
        const size_t bucket = random_() % routes_.bucket_count();
        if (routes_.bucket_size(bucket)) retire(routes_.find(routes_.begin(bucket)->first));
      }
      routes_.emplace(hash, std::move(route));
    }
    destroy_unused();
  }

  // This one needs no GIL.
  void erase(const Key& key) {
    const std::lock_guard lock(mutex_);
    retire(routes_.find(key.hash()));
  }

  void erase_all_of(int64_t cache) {
    {
      const std::lock_guard lock(mutex_);
      for (auto at = routes_.begin(); at != routes_.end();)
        at = at->second->key[0] == cache ? retire(at) : std::next(at);
    }
    destroy_unused();
  }

  size_t size() {
    const std::lock_guard lock(mutex_);
    return routes_.size();
  }

 private:
  using Routes = std::unordered_map<uint64_t, Shared>;

  Routes::iterator retire(Routes::iterator at) {
    if (at == routes_.end()) return at;
    retired_.push_back(std::move(at->second));
    return routes_.erase(at);
  }

  void destroy_unused() {
    std::vector<Shared> unused;  // destroyed after the lock is released, because that can run any Python
    const std::lock_guard lock(mutex_);
    const auto first =
        std::partition(retired_.begin(), retired_.end(), [](auto& each) { return each.use_count() > 1; });
    std::move(first, retired_.end(), std::back_inserter(unused));
    retired_.erase(first, retired_.end());
  }

  std::mutex mutex_;
  Routes routes_;
  std::vector<Shared> retired_;
  std::minstd_rand random_;
};

}  // namespace tuner
