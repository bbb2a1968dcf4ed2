"""Every tuned number of the search, with its reason. None decides whether a hypothesis fits: tolerances do.

Costs and budgets count work, in units of about a microsecond on one core, so that no clock sways a verdict.
"""

# ---- Budgets

BUDGET = 6e6  # for sets of changes; single changes are all tried, whatever they cost
THOROUGH = 10  # times the budget: what `--thorough` may spend
FILLED_PADDING_SHARE = 0.02  # padding that holds one constant is hardly ever the work of a convention
GUIDED_SHARE = 0.5  # where Y shows every state, scores lead the way so well that a long search finds little more
UNPROBED_SHARE = 0.25  # for a second search without the probe, which cannot follow a fault that hides states
UNPROBED_SHARE_IF_CLOSE = 1 / 30  # little is then left to find
EARLY_EDITS_SHARE = 0.1  # edits that cost more wait until the single settings have been tried
TWIN_SEARCH_SHARE = 0.1  # once an edit fits, only a single setting can rival it
UNRELATED_SHARE = 0.05  # for `--against` on other numbers: enough for rounded weights under one or two changes
EDITED_SHARE = 0.1  # for settings on top of an edit: the single ones, and the likeliest pairs
LEAST_HYPOTHESES = 12  # on any budget, so that the allowed readings, which come first, are always reached
RIVALS_BUDGET = 3e6  # on each screen, beyond the budget: a fit whose rivals were not tried might be the wrong name
RIVAL_TRIALS_BUDGET = 1e6

# ---- What things cost, and from where they count as costly

GATE_COST = 0.025  # for one gate of one unit, at one step and row
READING_COST = 2e-3  # for one weight that a hypothesis has its own copy of
PRODUCT_COST = 1e-4  # for one such weight, at one step and row
SHARED_PRODUCT_COST = 5e-5  # for one weight that hypotheses share, so that BLAS runs at full speed
SINGLE_PRECISION_SAVING = 2.5  # times faster in float32
BOOKKEEPING = 10.0  # for choosing a hypothesis, and keeping its scores
POSITION_COST = 0.6  # for one step of one row of a tiny layer, whose loops are too short to run at full speed
LONG_SEQUENCE = 64  # steps, beyond which the loop over them weighs on a single pass
LONE_STEP_COST = 30.0  # for each further one
DEVICE_STEP_COST = 60.0  # for a step of a single pass, with a device's curves
LONE_CALL_COST = 400.0  # for setting up such a pass, in one direction
LONE_VALUE_COST = 0.02  # for comparing one of its values
ROUNDING_COST = 4e-3  # for putting one weight on a device's grid
STEP_OVERHEAD = 150.0  # for one step of a batch, with its several matrices and activations
FURTHER_LOOP = 0.4  # of that, for each further form of the cell, which few hypotheses have
BATCH_OVERHEAD = 2000.0  # for reading the conventions of a batch, in one direction
LAYER_OVERHEAD = 3.0  # for a hypothesis in a batch, where the layer is all there is
CALL_OVERHEAD = 25.0  # for handing one call of a program to the batch, and its reply back
TILING_OVERHEAD = 60.0  # the same for a window, whose tiles are cut out and put in
PROBE_OVERHEAD = 6.0  # for the probe's tables, in each direction
PROBE_WIDTH_COST, PROBE_NARROW = 0.02, 64  # for each input of a gate beyond so many, at one step and row
TRIAL_OVERHEAD = 2000  # setting up the reference for one hypothesis alone
TRIAL_PASSES = 2  # of a batch, that one trial costs as much as
BATCH_COST = 3e5  # of the hypotheses that are scored at once: bounds memory, and how late `--seconds` is noticed
CHEAP = 2e5  # work that nobody waits for, so that it is done without asking whether it is needed
COSTLY_TRIAL = 1e4  # from here, a hypothesis that scores no better than a failed one gets no trial
IDLE_FROM = 5e4  # the work from which near misses that do no better than nothing go no further
DETAIL_LIMIT = 2e4  # a pass cost above which checks that only add detail are left out
PROBE_FROM = 40  # a pass cost up to which every hypothesis is simply scored on all of Y
SCREEN_SAVING = 2  # times cheaper than the next, for a screen to pay for passing on what comes near

# ---- Screens

MANY_VALUES = 64  # from which chance no longer sways a ranking
MOST_VALUES = 1024  # of each output that are scored: enough to rank by, since a trial checks the rest
PROBE_STEPS = 4  # the first from the initial state, and a few in which R and the cell state count
PROBE_UNITS = 4  # three lively ones and the worst
PROBE_LIVELY_STEPS = 16  # spread over the sequence, to tell lively units from saturated ones
PROBE_BATCH = 2**22  # weights read at once, where each member needs whole matrices
WINDOWS_FROM = 400  # the cost of a replay, below which a window saves less than it hides
WINDOW_SAVING = 1.5  # times cheaper than a replay
WINDOW_STEPS = 4  # as the probe's
WINDOW_LEAST_VALUES = 16  # a window of an output with few values for each step is longer, so that it can rank
STREAM_LEAST_VALUES = 6  # in the first calls of a stream: enough to screen, where every call costs a run of the model
STREAM_LEAST_CALLS = 2  # the second shows what becomes of the state
WINDOW_MOST_VALUES = 256
WINDOW_GROWTH = 8  # times the steps, for a second window: it spares a long sequence the faults that start faintly
MOST_TILES = 64  # hypotheses in one run of the program; more saves nothing
WINDOW_CAP = 1e-3  # of an output's size: a coarser precision does not loosen the check of a window
WINDOW_AGREEMENT = 0.05  # of that, and of what the checked fault moves: how far a window may be from the reference
HEAD_NOISE = 0.01  # of the precision's cap: the doubt in a solved Y, which R amplifies, must not make a fit look far
NOISE_UNITS = 4  # roundings by which two right answers differ: scores below that say nothing
PRINTED_MARGIN = 4  # over what printed digits account for, since a screen must never drop a fit
WORST = 1e3  # a residual that is larger, or not finite, counts as this, lest one value drown the rest
SAME_SCORE_DIGITS = 5  # of two logarithms: hypotheses that agree so far compute the same, but for rounding

# ---- The order of the search

LIKELY = 1.55  # the rarity up to which single changes go first: it takes in a common one on one tensor
SINGLES_AT_ONCE = 5e5  # the work between two looks for a fit
FIRST_BATCH = 300  # about one hypothesis for each change
BATCH_GROWTH = 1.25  # slow, so that each batch can build on the leaders of the one before
LAST_BATCH = 100  # the least, as the budget runs out
BATCHES_LEFT = 3  # a batch leaves enough of the budget for a late leader to be followed up
MOST_TRIALS = 60  # in one round; more near misses than that are all alike
LEADER_TOLL = 1.05  # times better for each further change, which has to earn its place
PEERS = 1.5  # times the best score, within which rounding or a hidden state may have swayed the order
MOST_PEERS = 12  # that get a trial under another arithmetic
IMPROVEMENT = 0.9  # of another's score, below which a hypothesis does better and does not merely tie
HELPFUL_EDIT = 0.85  # of the error that an edit may leave, for a search on top of it
CLEARLY_HELPFUL_EDIT = 0.5  # for one that was chosen to suit the error, and so often helps a little
MOST_ON_A_HINT = 1e7  # for the single changes on top of an edit that helps less: it may only be shrinking the outputs
CLOSE_SHARE = 0.1  # of a usual single change's error: no fault then masks another, and climbing finds what is left
CLOSE_UNCORRELATED = 0.02  # and it has to follow the outputs' ups and downs, not merely be as small as they are
NEARLY_RIGHT = 0.3  # of that error: a model that is no further off as declared has no two faults that scramble it
AFTER_CLIMBING_SHARE = 0.5  # of the budget, for the broad search if it is further off and climbing finds nothing
CLOSE_SHARE_OF_FEW = 0.02  # over few values, where one of very many hypotheses may come fairly near by luck
CLOSE_TOLL = 0.5  # of that share, for each change after the first, on a screen so small that a set can fit it by luck
FEW_VALUES = 8  # below which even that says nothing
MOSTLY = 0.6  # of the values; more than the half that is right when one of two directions is wrong
EXACT_IN_PLACES = 1e-3  # the geometric mean of the errors over their rms, when most are exactly right
EXACT_IN_PLACES_UNLIKE = 0.02  # and the rest are not wild
ROUNDS_BEFORE_CLIMBING = 3  # hypotheses for each change, lest a lucky early leader end the broad search
MOST_BEFORE_CLIMBING = 5e5  # the work that this may take
FITS_WITH_RIVALS = 3  # the likeliest fits whose changes are replaced in turn; further ones are their twins

# ---- Which hypotheses to build on

USUAL_KINDS = 8  # that could affect a layer: a further change divides the prior by this
KIND_PRIOR_FLOOR = 0.5  # added to a kind's total, so that a kind with one rare change stays rare
SHARE_BY_SIZE = (0.0, 1.0, 0.6, 0.1, 0.1)  # of the effort, by how many changes the parent has
TEMPER = 0.75  # the priors are guesses, so they count for a little less than they say
SHARPNESS = 12  # halving the error makes a hypothesis 2**12 times as likely
VALUE_SHARE = 0.25  # of the votes, for each measure that is judged by value and not by rank
BLIND_SHARE = 0.4  # for the prior alone: two faults can scramble so that neither looks good by itself
STAND_IN_SHARE = 0.3  # the chance that one change of a leader only stands in for the true one
POOL = 3000  # the best of each size by each measure, that go on being ranked: a vote falls with the rank
REDUNDANT_SHARE = 0.05  # of its prior, for a change that by itself does nothing, or just what a likelier one does
REDUNDANT_FROM = 50  # the cost of a hypothesis, below which such changes are not worth leaving out
MOST_PARENTS = 4000  # beyond these, the weights are too small to be given any change
MOST_RECONSIDERED = 12  # leaders whose parts are built on as well
MOST_SUPERPOSED = 1500  # the likeliest changes, of which every pair is estimated
SUPERPOSED_PARTNERS = 6  # for each of them
SUPERPOSED_PAIRS = 400  # that are then scored
SUPERPOSED_VALUES = 2  # of a constant, whose effects are mixed: one for the slope and one for the bend
SUPERPOSED_STARTS = 12  # pairs whose constant is then fitted
MOST_VARIED = 4  # leaders whose changes are tried on other tensors, directions and nodes

# ---- Fitted constants and lost states

AS_GOOD_AS_EXACT = 0.01  # of what counts as near: about the tolerance of a well-conditioned model
PLAINLY_MOVED = 10  # times what counts as near: a change that does this much alone does something beside any other
FITTED_LEADERS = 40  # among which starting points are looked for
FITTED_AT_ONCE = 3  # starting points in one round
FITTED_BESIDE = 0.5  # of the declared error that a leader may leave, for every constant to be fitted beside it
REFITTED = 0.7  # of the best error so far, below which a pair with a constant is fitted again
ABSORBED = 4  # times smaller that a constant can make the noise of a device, by fitting it
FITTING_STEPS = 8  # Gauss-Newton needs three or four from a fair start
FITTING_NUDGE = 1e-3  # for the slope: far above rounding, and the gate is still linear
FITTING_REACH = 1.5  # the longest step, beyond which a gate saturates and the slope misleads
FITTING_ACROSS = 0.007  # a step over the factors nearest to 1, which all compute the same
FITTING_BACK = 0.25  # about half of the way to the next point of a grid
FITTING_DONE = 1e-4  # a step below the digits that are stated
FITTING_UNDER_WAY = 0.2  # a step so long that the error it leaves says nothing yet
FITTING_HOPE = 0.7  # of the error that a step may be expected to leave; with more, the constant is not the only fault
FITTING_PARTS = 3  # between two listed values; odd, so that no point is the value that changes nothing
SIZING_NUDGE = 0.2  # of a constant, to see what it moves
SIZING_TIE = 1.1  # times the error, within which the nudged constant fits as well
SIZING_MARGIN = 3  # the fit's own residual, and up to twice that for the truth's
SIZING_EXACT = 5e-4  # of a constant: a doubt below its three stated digits
ONSET_SHARE = 0.02  # of the largest error, from which a step counts as wrong
ONSET_SHARES = (0.0, 0.02, 0.1, 0.3)  # the same behind a head, where an error starts small and noise may cover it
ONSET_UNITS = 32  # roundings, likewise

# ---- Naming

ODDS = 300  # against any of the tried changes fitting so well by luck
LEAST_VALUES = 2  # that a change has to mend; one can be luck at any odds
LEAST_VALUES_FITTED = 5  # a fitted constant can match one by construction, and come near a few more
DIRECTIONS_NUDGE = 1e-8  # relative noise that shows in which directions the outputs can move
LEAST_DIRECTION = 1e-5  # of the strongest of those directions; a weaker one is lost in rounding
MENDED = 2  # times smaller that a value's error has to become, to count as evidence
MOST_GAIN = 1e12  # for one value: more only says that it is exact
MOST_EVIDENCE_VALUES = 2000  # far more than any verdict needs
SAME_FUNCTION = 1e-9  # of an output's size: float64's rounding, with room for a model that amplifies it
MOST_RERUN_POSITIONS = 4096  # steps times rows, up to which two fits are compared on the user's own sizes
RERUN_STEPS, RERUN_ROWS = 20, 4  # the most of the user's sizes that made-up feeds start from
NEAR_MISS = 4  # times the best fit's error, from which another may be told from it
FITS_CHECKED = 4  # for evidence; the further ones fit the same values
DECISIVE = 16  # times smaller that the error has to become, to name a fault that hides within the tolerance
DECISIVE_IF_COARSE = 3  # in float16 and the like, whose tolerance is only a few roundings
MENDED_BEFORE_CHAOS = 32  # distinct values, each at odds of DECISIVE or more: no search tries enough to match that
MOST_SHARPER = 20  # hypotheses that get a trial for that
TOO_FEW_DIGITS = 0.05  # of an output's size: a last digit that is larger hides real faults
LEAD = 0.25  # of the error's rms: what a lead may leave. Changes that merely shrink the outputs leave more
