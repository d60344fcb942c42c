# Makes a table of the times that jobs.sh reports. Above 1, pacenfs is the faster.

def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;
def geometric_mean: map(log) | add / length | exp;
def two_places: . * 100 | round | "\(. / 100 | floor).\(. % 100 + 100 | tostring | .[1:])";
def line: "| \(join(" | ")) |";
def means($title): [$title, "", "", "", (map(.ratios) | transpose[] | geometric_mean | two_places)] | line;

. as $runs
| (reduce .[].job as $job ([]; if index([$job]) then . else . + [$job] end))
| map(
    . as $job
    | [("pacenfs", "knfsd", "nfs-ganesha") as $server
        | [$runs[] | select(.job == $job and .server == $server) | .micros / 1e6] | median]
    | {job: $job, seconds: ., ratios: [.[1] / .[0], .[2] / .[0]]}
  )
| "| job | pacenfs (s) | knfsd (s) | nfs-ganesha (s) | speed over knfsd's | over nfs-ganesha's |",
  "|---|--:|--:|--:|--:|--:|",
  (.[] | [.job, (.seconds[], .ratios[] | two_places)] | line),
  (map(select(.job | startswith("git") | not)) | means("geometric mean, without git")),
  means("geometric mean")
