// The library's entry points: JOBS(X) calls X on each job's struct.
#pragma once

#include "attention.h"
#include "composite.h"
#include "matching.h"
#include "quantiles.h"
#include "reprojection.h"

#define JOBS(X) X(Composite) X(Blend) X(Match) X(Inconsistency) X(Quantiles) X(Attend) X(Splat) X(CompositeUnder)
