# What jq has and jaq lacks or does otherwise. Each replaces any definition of jaq's.

# Text. jaq prints a computed whole number as 2.0.
def tostring: as_text;
def tojson: as_json;
def @text: as_text;
def @json: as_json;
def @html: as_text | escape_html;
def @uri: as_text | encode_uri;
def @base64: as_text | encode_base64;
def @base64d: as_text | . + ["", "", "==", "="][utf8bytelength % 4] | decode_base64;
def cells(f):
  map(if isstring then f elif . == null then "" elif isarray or isobject
    then error("a cell cannot hold an array or an object") else tostring end);
def join($separator): joined($separator);
def @csv: cells("\"" + (split("\"") | join("\"\"")) + "\"") | join(",");
def @tsv:
  cells(reduce (["\\", "\\\\"], ["\t", "\\t"], ["\n", "\\n"], ["\r", "\\r"]) as [$old, $new]
    (.; split($old) | join($new))) | join("\t");
def trimstr($part): ltrimstr($part) | rtrimstr($part);

# Regular expressions. With one argument, the flags may be the second item of an array.
def test($re; $flags): regex_test($re; $flags);
def match($re; $flags): regex_matches($re; $flags)[];
def capture($re; $flags): regex_pieces($re; $flags).groups[];
def test($re): if $re | isarray then test($re[0]; $re[1]) else test($re; null) end;
def match($re): if $re | isarray then match($re[0]; $re[1]) else match($re; null) end;
def capture($re): if $re | isarray then capture($re[0]; $re[1]) else capture($re; null) end;
def scan($re; $flags):
  match($re; "g" + $flags) | if .captures == [] then .string else [.captures[].string] end;
def scan($re): scan($re; null);
def split($re; $flags): regex_pieces($re; "g" + $flags).gaps;
def splits($re; $flags): split($re; $flags)[];
def splits($re): splits($re; null);
def sub($re; f; $flags):
  regex_pieces($re; $flags) as {$gaps, $groups} | [$groups[] | [f]] as $new
  | ([$new[] | length] | max // 0) as $results
  | if $results == 0 then . else range($results) as $result
    | reduce range($new | length) as $at ($gaps[0]; . + $new[$at][$result] + $gaps[$at + 1]) end;
def sub($re; f): sub($re; f; null);
def gsub($re; f; $flags): sub($re; f; "g" + $flags);
def gsub($re; f): sub($re; f; "g");

# Paths. jaq's `del` moves an object's last key into the gap, and its `setpath` makes nothing.
def delpaths($paths): without_paths($paths);
def del(f): without_paths([path(f)]);
def with_room_for($key):
  if $key | isnumber then (if . == null then [] end) + [range(length; $key + 1) | null]
  elif . == null then {} end;
def setpath($path; $x):
  if $path == [] then $x
  else with_room_for($path[0]) | .[$path[0]] |= setpath($path[1:]; $x) end;
def pick(f): reduce path_value(f) as [$path, $value] (null; setpath($path; $value));
def leaf_paths: paths(scalars);

# Arrays and objects
def jaq_has($key): has($key);
def jaq_indices($part): indices($part);
def jaq_reverse: reverse;
def has($key): jaq_has($key) and ((isarray and $key < 0) | not);
def in(xs): . as $key | xs | has($key);
def indices($part): if . != null then with_room_for_each_byte | jaq_indices($part) end;
def index($part): indices($part)[0];
def rindex($part): indices($part)[-1];
def reverse: if . == null then [] else jaq_reverse end;
def flatten($depth):
  def items($left): .[] | if isarray and $left > 0 then items($left - 1) end;
  if $depth < 0 then error("flatten depth must not be negative") else [items($depth)] end;
def flatten: flatten(infinite);
def map_values(f): .[] |= first(f);
def IN(s): . as $x | any(s; . == $x);
def IN(source; s): any(source | IN(s); .);
def INDEX(source; f): reduce source as $row ({}; .[$row | f | tostring] = $row);
def INDEX(f): INDEX(.[]; f);
def JOIN($index; source; key): source | [., $index[key]];
def JOIN($index; source; key; f): JOIN($index; source; key) | f;
def JOIN($index; key): [JOIN($index; .[]; key)];

# Streams of [path, leaf], in which [path] closes an array or object.
def tostream:
  def events($path):
    if (isarray or isobject) and length > 0
    then (key_values[] as [$key, $value] | $value | events($path + [$key])), [$path + keys_unsorted[-1:]]
    else [$path, .] end;
  events([]);
def fromstream(events):
  foreach events as $event ({};
    (if .done then null else .value end) as $so_far | ($event[0] | length) as $depth
    | if $event | length == 2
      then {value: ($so_far | setpath($event[0]; $event[1])), done: ($depth == 0)}
      else {value: $so_far, done: ($depth == 1)} end;
    select(.done).value);
def truncate_stream(events):
  . as $depth | null | events | select(.[0] | length > $depth) | .[0] |= .[$depth:];

# What can give far more than it takes.
def jaq_explode: explode;
def jaq_tobytes: tobytes;
def jaq_sh: @sh;
def explode: with_room_for_each_byte | jaq_explode;
def tobytes: unless_vast | jaq_tobytes;
def @sh: unless_vast | jaq_sh;

# Numbers and dates
def gamma: lgamma;
def nearbyint: rint;
def todate: if isarray then mktime end | todateiso8601;

# What `dialect.rs` puts around operands.
def round_down: if isnumber then floor end;
def round_up: if isnumber then ceil end;
def round_to_zero: if isnumber then (if . < 0 then ceil else floor end) end;
def nonzero: if . == 0 then error("the divisor is zero") end;
