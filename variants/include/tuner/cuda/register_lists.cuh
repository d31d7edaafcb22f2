// Long lists of registers for inline PTX.
#pragma once

#define TUNER_8_OF(kind, d, i)                                                                                \
  kind(d[i]), kind(d[i + 1]), kind(d[i + 2]), kind(d[i + 3]), kind(d[i + 4]), kind(d[i + 5]), kind(d[i + 6]), \
      kind(d[i + 7])
#define TUNER_32_OF(kind, d, i) \
  TUNER_8_OF(kind, d, i), TUNER_8_OF(kind, d, i + 8), TUNER_8_OF(kind, d, i + 16), TUNER_8_OF(kind, d, i + 24)

#define TUNER_FIRST_32                                     \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15," \
  "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define TUNER_SECOND_32                                              \
  "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47," \
  "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
