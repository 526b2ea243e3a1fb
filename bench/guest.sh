#!/bin/bash
# guest.sh URNIC ROUNDS: runs inside the guest, and prints samples of both its devices.
sample() {
    "${@:3}" -F >/dev/null 2>&1 &
    until [[ $(ss -Hltn 'sport = 18515') ]]; do sleep 0.1; done
    "${@:3}" -F 127.0.0.1 2>&1 | awk -v name="$1" -v column="$2" '/^ *[0-9]+ +[0-9]+ +[0-9]+\./ { print name, $column }'
    wait
}

for ((round = 0; round < $2; round++)); do
    sample guest_urnic_lat 5 "$1" run ib_send_lat -s 8 -x 0
    sample guest_rxe_lat 5 ib_send_lat -s 8 -x 1
    sample guest_urnic_bw 4 "$1" run ib_write_bw -s 65536 -n 2000 -x 0 --report_gbits
    sample guest_rxe_bw 4 ib_write_bw -s 65536 -n 300 -x 1 --report_gbits
done
