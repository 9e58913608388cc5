"""R's values into Python. R refuses what has no meaning elsewhere, and saves the rest with few attributes."""

from pathlib import Path

from sos_k8strain.language.r import literals, rds, values_from_r
from sos_k8strain.runtime.codec import CodecError

_RESULT = "result.rds"

# It runs in an environment of its own below base R's, so it sees none of the user's names and leaves none.
_SCRIPT = r"""
refuse <- function(...) stop(paste0(...), call. = FALSE, domain = NA)

look_up <- function(name) {
  for (place in intersect(c(".GlobalEnv", "package:datasets"), search())) {
    if (exists(name, place, inherits = FALSE)) return(get(name, place, inherits = FALSE))
  }
  refuse("it is not set in R. Run the cell that sets it")
}

evaluate <- function(text) {
  # A name such as _x does not parse. Asking for an empty or very long one is an error.
  if (isTRUE(try(exists(text, globalenv(), inherits = FALSE), silent = TRUE))) return(look_up(text))
  code <- tryCatch(parse(text = text, keep.source = FALSE, encoding = "UTF-8"), error = function(error) NULL)
  if (length(code) != 1) refuse("it is not set in R, and is not one R expression. Run the cell that sets it")
  if (is.name(code[[1]])) return(look_up(as.character(code[[1]])))
  tryCatch(eval(code[[1]], new.env(parent = globalenv())), error = function(error) {
    refuse("R could not work it out (", trimws(conditionMessage(error)), "). Try it in an R cell")
  })
}

# Python reads unmarked strings as UTF-8. In these locales enc2utf8() would turn bytes that it doubts into "<e9>".
keeps_bytes <- l10n_info()[["UTF-8"]] || Sys.getlocale("LC_CTYPE") %in% c("C", "POSIX")
recoded <- function(x) if (keeps_bytes || !is.character(x)) x else enc2utf8(x)

zone_of <- function(x) {
  # Not Sys.timezone(), which may run a program that prints.
  zones <- c(attr(x, "tzone")[1], Sys.getenv("TZ"), Sys.readlink("/etc/localtime"), "UTC")
  sub("^:|.*zoneinfo/", "", zones[!is.na(zones) & nzchar(zones)][1])
}

check_type <- function(x, subject) {
  if (is.function(x)) refuse(subject, "a function. Send its result instead")
  if (isS4(x)) refuse(subject, "an S4 object of class ", class(x)[1], ". Send the slots that you need")
  if (is.environment(x)) refuse(subject, "an environment. Convert it with as.list()")
  if (inherits(x, "formula")) refuse(subject, "a formula. Convert it with deparse()")
  if (is.language(x)) refuse(subject, "R code. Convert it with deparse()")
  if (!is.atomic(x) && !is.list(x)) refuse(subject, "of R's type ", typeof(x), ". Send only vectors and lists")
}

class_of <- function(x, subject) {
  for (known in c("data.frame", "ordered", "factor", "Date", "POSIXct", "difftime")) {
    if (inherits(x, known)) return(known)
  }
  unknown <- setdiff(oldClass(x), c("AsIs", "table", "xtabs", "noquote", "glue", "matrix", "array", mode(x)))
  if (length(unknown) == 0) return(NULL)
  advice <- if (is.list(x)) "Send the parts that you need" else "Convert it with as.numeric() or as.character()"
  refuse(subject, "an object of class ", unknown[1], ". ", advice)
}

plain <- function(x, depth) {
  if (depth > depth_limit) refuse("it is nested more than ", depth_limit, " deep. Flatten it")
  if (is.null(x) || (is.atomic(x) && is.null(attributes(x)))) return(recoded(x))
  subject <- if (depth == 0) "it is " else "it holds "
  check_type(x, subject)
  if (inherits(x, "POSIXlt")) x <- as.POSIXct(x)
  class <- class_of(x, subject)
  kept <- list(names = recoded(names(x)), class = class)
  # A named array of one dimension, as table() and tapply() give, counts as a named vector.
  if (is.null(kept$names)) kept$dim <- attr(x, "dim", exact = TRUE)
  if (is.data.frame(x)) kept$row.names <- recoded(.row_names_info(x, 0L))
  if (is.factor(x)) kept$levels <- recoded(as.character(levels(x)))
  if (inherits(x, "POSIXct")) kept$tzone <- zone_of(x)
  if (inherits(x, "difftime")) x <- as.double(x, units = "secs")
  if (is.pairlist(x)) x <- as.list(x)
  attributes(x) <- NULL
  x <- if (is.list(x)) lapply(x, plain, depth + 1) else recoded(x)
  attributes(x) <- kept
  x
}

utils::capture.output(suppressMessages(suppressWarnings({
  result <- tryCatch(
    list(value = plain(evaluate(expression_text), 0)),
    error = function(error) list(refusal = recoded(conditionMessage(error)))
  )
})))
saveRDS(result, result_file, compress = FALSE, version = 2)
"""


def program(expression: str, folder: Path) -> str:
    """R code that saves the value of `expression`, or why it cannot, for read()."""
    settings = (
        f"expression_text <- {literals.string(expression)}\n"
        f"result_file <- {literals.path(folder / _RESULT)}\n"
        f"depth_limit <- {rds.DEPTH_LIMIT}\n"
    )
    script = folder / "save.R"
    script.write_text(settings + _SCRIPT, encoding="ascii")
    code = f"base::parse({literals.path(script)}, keep.source = FALSE)"
    return f"base::invisible(base::eval({code}, base::new.env(parent = base::baseenv())))"


def read(folder: Path) -> object:
    try:
        result = rds.load((folder / _RESULT).read_bytes())
    except FileNotFoundError:
        result = None
    if result is None:
        raise CodecError("R did not save it. Check that R runs on this machine, and try again")
    [content] = result.items
    if result.attribute("names") == ["refusal"]:
        raise CodecError(content.items[0].rstrip(". \n"))
    return values_from_r.convert(content)
