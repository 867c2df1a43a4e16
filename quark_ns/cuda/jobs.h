// The library's entry points: JOBS(X) calls X on each job's struct.
#pragma once

#include "composite.h"
#include "matching.h"
#include "quantiles.h"

#define JOBS(X) X(Composite) X(Blend) X(Match) X(Disagree) X(Quantiles)
