# Fits real data by lmrob and glmrob, and writes each design, with the coefficients and the time, to a folder.
suppressMessages(library(robustbase))
folder <- commandArgs(TRUE)[1]
problems <- list(
  linear = list(
    aircraft = Y ~ ., airmay = Y ~ ., airquality = Ozone ~ Solar.R + Wind + Temp,
    alcohol = logSolubility ~ SAG + logPC + RM, Animals2 = log(brain) ~ log(body), attitude = rating ~ .,
    cars = dist ~ ., ChickWeight = weight ~ Time + Diet, cloud = CloudPoint ~ ., coleman = Y ~ .,
    bushfire = V5 ~ ., delivery = delTime ~ ., education = Y ~ X1 + X2 + X3, exAM = y ~ x, faithful = eruptions ~ .,
    hbk = Y ~ ., heart = clength ~ ., iris = Sepal.Length ~ ., kootenay = Newgate ~ ., lactic = Y ~ .,
    LifeCycleSavings = sr ~ ., longley = Employed ~ GNP + Unemployed, milk = X8 ~ ., mtcars = mpg ~ wt + hp + qsec,
    NOxEmissions = LNOx ~ LNOxEm + sqrtWS, pension = Reserves ~ ., phosphor = plant ~ ., pilot = Y ~ .,
    PlantGrowth = weight ~ ., pulpfiber = Y1 ~ X1 + X2 + X3 + X4, quakes = mag ~ .,
    salinity = Y ~ ., stackloss = stack.loss ~ ., starsCYG = log.light ~ .,
    steamUse = Steam ~ temperature + op.days + fattyAcid, swiss = Fertility ~ ., telef = Calls ~ .,
    ToothGrowth = len ~ ., toxicity = toxicity ~ logKow + pKa + ELUMO, trees = Volume ~ ., USArrests = Murder ~ .,
    wagnerGrowth = y ~ PA + GPA + HS + GHS, women = weight ~ ., wood = y ~ .
  ),
  poisson = list(
    CrohnD = nrAdvE ~ BMI + height + country + sex + age + weight + treat, epilepsy = Ysum ~ Age10 + Base4 * Trt,
    InsectSprays = count ~ ., possumDiv = Diversity ~ ., quakes = stations ~ mag + depth, warpbreaks = breaks ~ .
  ),
  logistic = list(
    foodstamp = participation ~ tenancy + suppl.income + log(1 + income), infert = case ~ spontaneous + induced + age,
    mtcars = vs ~ mpg, vaso = Y ~ log(Volume) + log(Rate)
  )
)
for (model in names(problems)) for (name in names(problems[[model]])) {
  data(list = name)
  rows <- na.omit(get(name))
  formula <- problems[[model]][[name]]
  set.seed(1)
  started <- Sys.time()
  fit <- suppressWarnings(switch(model,
    linear = lmrob(formula, rows), poisson = glmrob(formula, poisson, rows), logistic = glmrob(formula, binomial, rows)
  ))
  seconds <- as.numeric(Sys.time() - started, units = "secs")
  design <- data.frame(model.matrix(formula, rows)[, -1, drop = FALSE], y = model.response(model.frame(formula, rows)))
  path <- file.path(folder, paste(model, name))
  write.csv(design, paste0(path, ".csv"), row.names = FALSE)
  write.csv(cbind(coef(summary(fit))[, 1:2], seconds), paste0(path, ".fit"), row.names = FALSE)
}
