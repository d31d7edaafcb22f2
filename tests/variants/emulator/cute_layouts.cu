// Compares the emulator's fragment layouts, and the kernels' swizzle and descriptors, with CuTe's, on the host.
#include <stdio.h>

#include <cute/tensor.hpp>
#include <cute/atom/copy_traits_sm100.hpp>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm100.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <cute/atom/mma_traits_sm90_gmma.hpp>

#include "emulator/fragments.h"
#include "include/tuner/cuda/descriptors.cuh"

using namespace cute;
using emulator::M16N8;
namespace ours = tuner::cuda;

int agree, differ;
void compare(uint64_t theirs, uint64_t own) { ++(theirs == own ? agree : differ); }

void report(const char* name) {
  printf("\n%s: %d agree, %d differ\n", name, agree, differ);
  agree = differ = 0;
}

// CuTe numbers A by (m, k), B by (n, k) and C by (m, n), the first index running fastest.
template <class Instruction, int PerWord>
void warp_product() {
  using Traits = MMA_Traits<Instruction>;
  const auto number = [](emulator::Element word, int part, int rows) {
    return word.row + rows * (PerWord * word.column + part);
  };
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 4 * PerWord; ++i)
      compare(typename Traits::ALayout{}(lane, i), number(M16N8::a(lane, i / PerWord), i % PerWord, 16));
    for (int i = 0; i < 2 * PerWord; ++i)
      compare(typename Traits::BLayout{}(lane, i), number(M16N8::b(lane, i / PerWord), i % PerWord, 8));
    for (int i = 0; i < 4; ++i)
      compare(typename Traits::CLayout{}(lane, i), M16N8::c(lane, i).row + 16 * M16N8::c(lane, i).column);
  }
}

template <class Instruction, int N>
void warpgroup_product() {
  for (int thread = 0; thread < 128; ++thread)
    for (int i = 0; i < N / 2; ++i) {
      const emulator::Element own = M16N8::c(thread % 32, i);
      compare(typename MMA_Traits<Instruction>::CLayout{}(thread, i), thread / 32 * 16 + own.row + 64 * own.column);
    }
}

template <int M>
void tensor_memory() {
  const auto accumulator = UMMA::tmem_frg_1sm<float>::make(make_shape(Shape<Int<M>, Int<M>>{}, _1{}, _1{}));
  for (int row = 0; row < M; ++row)
    for (int column = 0; column < M; ++column)
      compare(accumulator.layout()(make_coord(row, column), 0, 0), emulator::tensor_lane(M, row) << 16 | column);
  const auto theirs = UMMA::make_instr_desc<tfloat32_t, tfloat32_t, float, M, M, UMMA::Major::K, UMMA::Major::K>();
  compare(uint32_t(theirs), ours::tcgen05_tf32_product(M, M));
}

int main() {
  warp_product<SM80_16x8x8_F32TF32TF32F32_TN, 1>(), report("mma on TF32");
  warp_product<SM80_16x8x16_F32F16F16F32_TN, 2>(), report("mma on halves");
  warpgroup_product<SM90_64x64x8_F32TF32TF32_SS_TN<>, 64>(),
      warpgroup_product<SM90_64x128x8_F32TF32TF32_SS_TN<>, 128>();
  report("wgmma's result");
  constexpr auto kAlongK = GMMA::Major::K;
  warpgroup_product<SM90_64x64x16_F32F16F16_SS<kAlongK, kAlongK>, 64>();
  warpgroup_product<SM90_64x128x16_F32F16F16_SS<kAlongK, kAlongK>, 128>();
  report("wgmma's result from halves");
  tensor_memory<64>(), report("tcgen05 on 64 rows");
  tensor_memory<128>(), report("tcgen05 on 128 rows");

  // Copies are numbered in bits.
  using Matrices = Copy_Traits<SM75_U32x4_LDSM_N>;
  using Tensors = Copy_Traits<SM100_TMEM_LOAD_16dp256b8x>;
  for (int lane = 0; lane < 32; ++lane)
    for (int i = 0; i < 4; ++i) {
      const emulator::Element from = emulator::loaded_matrix(lane, i);
      compare(Matrices::DstLayout{}(lane, 32 * i), Matrices::SrcLayout{}(from.row, 32 * from.column));
    }
  report("ldmatrix");
  for (int lane = 0; lane < 32; ++lane)
    for (int i = 0; i < 32; ++i)
      compare(Tensors::ValID{}(Tensors::DstLayout{}(lane, 32 * i)) / 32,
              M16N8::c(lane, i).row << 16 | M16N8::c(lane, i).column);
  report("tcgen05.ld");

  alignas(1024) static tfloat32_t words[128 * 32];
  const auto chunk =
      make_tensor(make_smem_ptr(words), tile_to_shape(GMMA::Layout_K_SW128_Atom<tfloat32_t>{}, Shape<_128, _32>{}));
  for (int row = 0; row < 128; ++row)
    for (int k = 0; k < 32; ++k) {
      const int theirs = 4 * (&chunk(row, k) - words), step = 3072 + k / 8 * 32;
      compare(theirs, 16 * ours::swizzled(row, k / 4) + k % 4 * 4);
      compare(3072 + theirs, emulator::described(ours::wgmma_operand(step), row, k % 8));
    }
  report("the swizzle");

  // On the host, CuTe takes every shared address for 0, and says so. Its own fields then get a real one.
  const auto step = local_tile(chunk, Shape<_64, _8>{}, make_coord(0, 0));
  auto hopper = SM90::GMMA::make_gmma_desc<GMMA::Major::K>(step);
  hopper.bitfield.start_address_ = 200'736 >> 4;
  compare(hopper.desc_, ours::wgmma_operand(200'736)), report("wgmma's descriptor");
  auto blackwell = UMMA::make_umma_desc<UMMA::Major::K>(step);
  blackwell.start_address_ = 200'736 >> 4;
  compare(blackwell.desc_, ours::tcgen05_operand(200'736)), report("tcgen05's descriptor");

  // A chunk of halves has four steps of 16, and CuTe's descriptor for each is the first one's plus 32 bytes.
  const auto halves = make_tensor(make_smem_ptr(reinterpret_cast<half_t*>(words)),
                                  tile_to_shape(GMMA::Layout_K_SW128_Atom<half_t>{}, Shape<_128, _64>{}));
  for (int step = 0; step < 4; ++step) {
    auto theirs = SM90::GMMA::make_gmma_desc<kAlongK>(local_tile(halves, Shape<_128, _16>{}, make_coord(0, step)));
    theirs.bitfield.start_address_ = (3072 + 32 * step) >> 4;
    compare(theirs.desc_, ours::wgmma_operand(3072 + 32 * step));
    for (int row = 0; row < 128; ++row)
      for (int k = 0; k < 16; ++k)
        compare(3072 + 2 * (&halves(row, 16 * step + k) - reinterpret_cast<half_t*>(words)),
                emulator::described(theirs.desc_, row, k / 2) + k % 2 * 2);
  }
  report("wgmma's descriptor for halves");
}
